{# The incremental strategy that new_rows sets. Every statement can be repeated safely. #}
{% macro get_incremental_headrace_sql(arguments) %}
    {% set table, delta = arguments.target_relation, arguments.temp_relation %}
    {% if headrace_is_trial() %}
        {{ return('delete from ' ~ delta) }}
    {% endif %}
    {% set window = headrace_progress(model) if headrace_keeps_progress() else {'consumed': 0} %}
    {% set statements = [] %}
    {% if window.consumed %}
        {# A load that committed during this build is left whole for the next. #}
        {% do statements.append('delete from ' ~ delta ~ ' where ' ~ headrace_rows_after(window.pending)) %}
    {% endif %}
    {% set change = headrace_extend_history if model.config.meta.history_key else headrace_replace_rows %}
    {{ return(headrace_atomically(statements + change(table, delta, window))) }}
{% endmacro %}


{% macro headrace_replace_rows(table, delta, window) %}
    {% set types = headrace_column_types(delta) %}
    {% set old_types = types if window.consumed else headrace_column_types(table) %}
    {% if '_valid_to' in old_types and '_valid_to' not in types %}
        {% do exceptions.raise_compiler_error(
            table.identifier ~ ' holds history, but its model no longer keeps any. Put history_columns back, '
            ~ 'or discard the history: dbt run -s ' ~ model.name ~ ' --full-refresh'
        ) %}
    {% endif %}
    {% if types.items() | list != old_types.items() | list %}
        {% do adapter.drop_relation(table) %}
        {% call statement('reshape') %}
            {{ get_create_table_as_sql(false, table, 'select * from ' ~ delta ~ ' where 1 = 0') }}
        {% endcall %}
        {% do create_indexes(table) %}
    {% endif %}
    {% set outdated %}
        {%- if window.consumed %}
            delete from {{ table }} where {{ headrace_rows_after(window.consumed) }};
            delete from {{ table }} where _row_id in (select row_id from ({{ headrace_removals(window) }}) as gone)
        {%- else %}
            delete from {{ table }}
        {%- endif %}
    {%- endset %}
    {% set columns = get_quoted_csv(types) %}
    {{ return([outdated, 'insert into ' ~ table ~ ' (' ~ columns ~ ') select ' ~ columns ~ ' from ' ~ delta]) }}
{% endmacro %}


{% macro headrace_removals(window) -%}
    select row_id, load_id from {{ headrace_ctl('removals') }}
    where staged_table = {{ headrace_literal(window.root_table) }}
        and load_id > {{ window.consumed }} and load_id <= {{ window.pending }}
{%- endmacro %}


{% macro headrace_column_types(relation) %}
    {% set types = {} %}
    {% for column in adapter.get_columns_in_relation(relation) %}
        {% do types.update({column.name: headrace_column_type(column) | lower}) %}
    {% endfor %}
    {{ return(types) }}
{% endmacro %}
