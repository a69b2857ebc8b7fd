{# What differs between warehouses. The defaults are DuckDB's; sqlserver.sql has SQL Server's. #}

{# The type that stores one of Headrace's. Any other name is taken to be the warehouse's own. #}
{% macro headrace_type(name) %}
    {{ return(adapter.dispatch('headrace_type')(name)) }}
{% endmacro %}

{% macro default__headrace_type(name) %}
    {{ return({
        'unknown': 'varchar', 'text': 'varchar', 'integer': 'bigint', 'float': 'double',
        'binary': 'blob', 'timestamp_tz': 'timestamptz',
    }.get(name, name)) }}
{% endmacro %}

{% macro postgres__headrace_type(name) %}
    {{ return({
        'unknown': 'text', 'integer': 'bigint', 'float': 'double precision', 'binary': 'bytea',
        'timestamp_ns': 'text', 'timestamp_tz': 'timestamptz',
    }.get(name, name) | replace('decimal', 'numeric')) }}
{% endmacro %}


{# An existing column's type, as it would be declared. #}
{% macro headrace_column_type(column) %}
    {{ return(adapter.dispatch('headrace_column_type')(column)) }}
{% endmacro %}

{% macro default__headrace_column_type(column) %}
    {{ return(column.dtype) }}
{% endmacro %}

{% macro postgres__headrace_column_type(column) %}
    {{ return(column.data_type) }}
{% endmacro %}


{% macro headrace_literal(text) %}
    {{ return(adapter.dispatch('headrace_literal')(text)) }}
{% endmacro %}

{% macro default__headrace_literal(text) %}
    {{ return("'" ~ text | replace("'", "''") ~ "'") }}
{% endmacro %}


{% macro headrace_utc_now() %}
    {{ return(adapter.dispatch('headrace_utc_now')()) }}
{% endmacro %}

{% macro default__headrace_utc_now() %}
    {{ return("(now() at time zone 'UTC')") }}
{% endmacro %}


{# True when two tables' rows are identical in these columns, nulls included. #}
{% macro headrace_same(left, right, columns) %}
    {{ return(adapter.dispatch('headrace_same')(left, right, columns) if columns else '1 = 1') }}
{% endmacro %}

{% macro default__headrace_same(left, right, columns) -%}
    ({% for column in columns -%}
        {{ left }}.{{ column.quoted }} is not distinct from {{ right }}.{{ column.quoted }}{{ ' and ' if not loop.last }}
    {%- endfor %})
{%- endmacro %}

{# As text, rows can be hashed for a join, and json can be compared. #}
{% macro postgres__headrace_same(left, right, columns) -%}
    {%- for side in [left, right] -%}
        row({% for column in columns %}{{ side }}.{{ column.quoted }}{{ ', ' if not loop.last }}{% endfor %})::text{{ ' = ' if loop.first }}
    {%- endfor -%}
{%- endmacro %}


{# What to group by, so that only identical keys fall together. #}
{% macro headrace_key_parts(key) -%}
    {%- for part in ([key] if key is string else key) -%}
        {{ adapter.dispatch('headrace_key_part')(part) }}{{ ', ' if not loop.last }}
    {%- endfor -%}
{%- endmacro %}

{% macro default__headrace_key_part(expression) %}
    {{ return(expression) }}
{% endmacro %}


{# Runs the change. As text, a decimal loses its trailing zeros, as it does in staging. #}
{% macro headrace_retype_column(relation, column, old, new) %}
    {% do adapter.dispatch('headrace_retype_column')(relation, column, old, new) %}
{% endmacro %}

{% macro default__headrace_retype_column(relation, column, old, new) %}
    {% call statement('retype') %}
        alter table {{ relation }} alter {{ column }} type {{ new }} using {{ headrace_converted(column, old, new) }}
    {% endcall %}
{% endmacro %}

{# A view on the column would block the change. It is dropped, as when dbt rebuilds a table. #}
{% macro postgres__headrace_retype_column(relation, column, old, new) %}
    {% set views %}
        select distinct views.relnamespace::regnamespace::text as schema_name, views.relname as view_name
        from pg_attribute as columns
        inner join pg_depend on (refobjid, refobjsubid) = (columns.attrelid, columns.attnum)
        inner join pg_rewrite as rules on rules.oid = objid
        inner join pg_class as views on views.oid = rules.ev_class and views.relkind = 'v'
        where columns.attrelid = {{ headrace_literal(relation | string) }}::regclass
            and '"' || columns.attname || '"' = {{ headrace_literal(column) }}
    {% endset %}
    {% for view in run_query(views) %}
        {% do adapter.drop_relation(api.Relation.create(target.database, view[0] | trim('"'), view[1], 'view')) %}
    {% endfor %}
    {% do default__headrace_retype_column(relation, column, old, new) %}
{% endmacro %}

{% macro headrace_converted(column, old, new) -%}
    {%- if new == headrace_type('text') and modules.re.search(', ?[1-9]\\d*\\)', old) -%}
        rtrim(rtrim(cast({{ column }} + 0 as text), '0'), '.')
    {%- else -%}
        cast(cast({{ column }} as text) as {{ new }})
    {%- endif -%}
{%- endmacro %}


{# Statements as one script that commits whole or not at all. #}
{% macro headrace_atomically(statements) %}
    {{ return(adapter.dispatch('headrace_atomically')(statements)) }}
{% endmacro %}

{% macro default__headrace_atomically(statements) %}
    {{ return(statements | join(';\n')) }}
{% endmacro %}


{% macro default__headrace_format_date(value, pattern) -%}
    strftime({{ value }}, {{ headrace_literal(pattern) }})
{%- endmacro %}

{% macro postgres__headrace_format_date(value, pattern) -%}
    {%- set codes = {'%Y': 'YYYY', '%y': 'YY', '%m': 'MM', '%d': 'DD', '%H': 'HH24', '%M': 'MI', '%S': 'SS'} -%}
    {%- set parts = [] -%}
    {%- for part in modules.re.split('(%.)', pattern) if part -%}
        {%- do parts.append(codes.get(part) or '"' ~ part | replace('\\', '\\\\') | replace('"', '\\"') ~ '"') -%}
    {%- endfor -%}
    to_char({{ value }}, {{ headrace_literal(parts | join) }})
{%- endmacro %}
