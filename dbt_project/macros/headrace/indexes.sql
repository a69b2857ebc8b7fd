{# Indexes on _row_id and the key, so that a build and its tests read only the rows that changed.
   DuckDB needs none. #}

{% macro default__headrace_create_indexes() %}
{% endmacro %}

{% macro postgres__headrace_create_indexes() %}
    {% for label, columns in headrace_wanted_indexes() %}
        {% set existing %}
            select 1 from pg_indexes
            where (schemaname, tablename) = ({{ headrace_literal(this.schema) }}, {{ headrace_literal(this.identifier) }})
                and starts_with(indexname, '{{ label }}')
        {% endset %}
        {% if not run_query(existing) %}
            {# A full refresh has not yet dropped the old table, whose index keeps its name. #}
            {% do run_query(
                'create index ' ~ label ~ '_' ~ local_md5(this ~ invocation_id) ~ ' on ' ~ this
                ~ ' (' ~ get_quoted_csv(columns) ~ '); analyze ' ~ this
            ) %}
        {% endif %}
    {% endfor %}
{% endmacro %}

{# An index entry has room for two staged text keys. #}
{% macro sqlserver__headrace_create_indexes() %}
    {% for label, columns in headrace_wanted_indexes() %}
        {% do run_query(
            'create index ' ~ label ~ ' on ' ~ this.include(database=false) ~ ' (' ~ get_quoted_csv(columns[:2]) ~ ')'
        ) %}
    {% endfor %}
{% endmacro %}


{% macro default__headrace_drop_indexes() %}
{% endmacro %}

{# Before a rebuild, since an indexed column cannot widen. #}
{% macro sqlserver__headrace_drop_indexes() %}
    {% for label in ['headrace_row_id', 'headrace_key'] %}
        {% do run_query('drop index if exists ' ~ label ~ ' on ' ~ this.include(database=false)) %}
    {% endfor %}
{% endmacro %}


{# The columns of each index, for a model that has just been rebuilt and will go on incrementally. #}
{% macro headrace_wanted_indexes() %}
    {% set query %}
        select key_columns from {{ headrace_ctl('model_progress') }} as progress
        inner join {{ headrace_ctl('staged_tables') }} as staged on staged.staged_table = progress.root_table
        where {{ headrace_is_this_model() }} and consumed = 0
    {% endset %}
    {% set wanted = {} %}
    {% for staged in run_query(query) %}
        {% set types = headrace_column_types(this) %}
        {% do wanted.update(headrace_row_id=['_row_id'] if '_row_id' in types else []) %}
        {% for part in fromjson(staged.key_columns) %}
            {% set name = '_parent_' ~ part if '_parent_' ~ part in types else part %}
            {% if name in types and not types[name].endswith(('json', '(max)')) %}
                {% do wanted.setdefault('headrace_key', []).append(name) %}
            {% endif %}
        {% endfor %}
    {% endfor %}
    {{ return(wanted.items() | selectattr(1) | list) }}
{% endmacro %}
