{% macro headrace_extend_history(table, delta, window) %}
    {% if not window.consumed %}
        {% do headrace_align_columns(table, delta) %}
    {% endif %}
    {% set old = adapter.quote(table.identifier) %}
    {% set columns = adapter.get_columns_in_relation(delta) %}
    {% set key = columns | selectattr('name', 'in', model.config.meta.history_key) | list %}
    {% if key | length != model.config.meta.history_key | length %}
        {% do exceptions.raise_compiler_error(
            'history_columns has the key ' ~ model.config.meta.history_key ~ ', but the model lacks some of it. Name its columns.'
        ) %}
    {% endif %}
    {% set carried = columns | rejectattr('name', 'in', ['_valid_from', '_valid_to']) | list %}
    {% set values = carried | rejectattr('name', 'in', ['_row_id', '_load_id', '_loaded_at', '_source']) | list %}
    {% set is_current = old ~ '._valid_to is null' %}
    {% set has_key %}
        {%- for part in headrace_never_null(key | rejectattr('dtype', 'eq', 'json') | map(attribute='quoted') | list, delta) %}
            {{ old }}.{{ part }} = delta.{{ part }} and
        {%- endfor %}
        {{ headrace_same(old, 'delta', key) }}
    {%- endset %}
    {% set is_same_key = is_current ~ ' and ' ~ has_key %}

    {# The same staged row, or the same values as after --full, is still the same version. #}
    {% set keep_unchanged %}
        update {{ table }} set
            {% for column in carried %}{{ column.quoted }} = delta.{{ column.quoted }}, {% endfor %}
            _valid_from = coalesce({{ old }}._valid_from, delta._valid_from)
        from {{ delta }} as delta
        where {{ is_same_key }} and ({{ old }}._row_id = delta._row_id or {{ headrace_same(old, 'delta', values) }})
    {% endset %}
    {% set close_changed %}
        update {{ table }} set _valid_to = delta._valid_from
        from {{ delta }} as delta
        where {{ is_same_key }} and {{ old }}._row_id <> delta._row_id
    {% endset %}
    {% set statements = [keep_unchanged, close_changed] %}

    {% if window.root_table %}
        {% set close_removed %}
            update {{ table }} set _valid_to = loads.started_at
            from ({{ headrace_removals(window) }}) as gone
            inner join {{ headrace_ctl('loads') }} as loads on loads.load_id = gone.load_id
            where {{ is_current }} and {{ old }}._row_id = gone.row_id
        {% endset %}
        {% do statements.append(close_removed) %}
    {% endif %}
    {% if not window.consumed %}
        {% set close_absent %}
            update {{ table }} set _valid_to = {{ headrace_utc_now() }}
            where {{ is_current }}
                and not exists (select 1 from {{ delta }} as delta where {{ has_key }})
        {% endset %}
        {% do statements.append(close_absent) %}
    {% endif %}

    {% set names = columns | map(attribute='quoted') | join(', ') %}
    {% set add_versions %}
        insert into {{ table }} ({{ names }})
        select {{ names }} from {{ delta }} as delta
        where not exists (select 1 from {{ table }} as {{ old }} where {{ is_same_key }})
    {% endset %}
    {{ return(statements + [add_versions]) }}
{% endmacro %}


{# Gives both tables types that hold the past and the present. No column is dropped. #}
{% macro headrace_align_columns(table, delta) %}
    {% set old_types = headrace_column_types(table) %}
    {% for name, new in headrace_column_types(delta).items() %}
        {% set column, old = adapter.quote(name), old_types.get(name) %}
        {% if not old %}
            {% do run_query('alter table ' ~ table ~ ' add ' ~ column ~ ' ' ~ new) %}
        {% elif old != new %}
            {% set wider = headrace_wider_type(column, {old: table, new: delta}) %}
            {% for type, relation in {old: table, new: delta}.items() if type != wider %}
                {% do headrace_retype_column(relation, column, type, wider) %}
            {% endfor %}
        {% endif %}
    {% endfor %}
{% endmacro %}


{# `tables` has, for each of a column's two types, the table in which it has that type. #}
{% macro headrace_wider_type(column, tables) %}
    {% set exact, floats, times = {}, [], [] %}
    {% for type, relation in tables.items() %}
        {% set digits = modules.re.match('(?:decimal|numeric) ?\\((\\d+), ?(\\d+)', type) %}
        {% if not headrace_count(relation, column ~ ' is not null') %}
            {{ return(tables | reject('eq', type) | first) }}
        {% elif digits %}
            {% do exact.update({type: [digits[1] | int - digits[2] | int, digits[2] | int]}) %}
        {% elif type in ['bigint', 'integer', 'int', 'smallint', 'tinyint'] %}
            {% do exact.update({type: [19, 0]}) %}
        {% elif type in ['double', 'double precision', 'float'] %}
            {% do floats.append(type) %}
        {% elif type.startswith(('date', 'timestamp')) and 'with time zone' not in type and 'offset' not in type %}
            {% do times.append(type) %}
        {% endif %}
    {% endfor %}

    {% if exact | length == 2 %}
        {% set scale = exact.values() | map('last') | max %}
        {% set precision = exact.values() | map('first') | max + scale %}
        {% if precision <= 38 %}
            {{ return(headrace_type('decimal(' ~ precision ~ ',' ~ scale ~ ')')) }}
        {% endif %}
    {% elif exact and floats %}
        {% set type = exact | first %}
        {% set rounded = 'cast(cast(' ~ column ~ ' as ' ~ floats[0] ~ ') as ' ~ type ~ ') <> ' ~ column %}
        {% if not headrace_count(tables[type], rounded) %}
            {{ return(floats[0]) }}
        {% endif %}
    {% elif times | length == 2 %}
        {# By name, the finer type comes later: date, timestamp, timestamp_ns. #}
        {{ return(times | max) }}
    {% endif %}
    {{ return(headrace_type('text')) }}
{% endmacro %}


{% macro headrace_count(relation, condition) %}
    {{ return(run_query('select count(*) as matching from ' ~ relation ~ ' where ' ~ condition)[0][0]) }}
{% endmacro %}
