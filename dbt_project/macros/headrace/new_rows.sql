{# The rows of a staged table, or of a model built on one, that this model has not consumed yet.
   The model also loses the rows that have gone since. In a table or view, it gives all rows. #}
{% macro new_rows(relation) -%}
    {#- A model may call this twice, and needs the hooks once. -#}
    {%- if not execute and not model.get('has_headrace_hooks') -%}
        {%- do model.update(has_headrace_hooks=true) -%}
        {%- do config(
            incremental_strategy='headrace',
            on_schema_change='ignore',
            pre_hook='{{ headrace_open_window() }}',
            post_hook='{{ headrace_close_window() }}',
        ) -%}
    {%- endif -%}
    {%- set added = {'_row_id': 'integer', '_load_id': 'integer', '_loaded_at': 'timestamp', '_source': 'text'} -%}
    {{ headrace_select(relation, added, headrace_unconsumed() if headrace_keeps_progress() else '') }}
{%- endmacro %}


{% macro headrace_unconsumed() -%}
    {%- set consumed -%}
        (select coalesce(max(consumed), 0) from {{ headrace_ctl('model_progress') }} where {{ headrace_is_this_model() }})
    {%- endset -%}
    where {{ headrace_rows_after(consumed) }}
{%- endmacro %}


{# The upper bound is the greatest bigint. Given a range, PostgreSQL uses the index. #}
{% macro headrace_rows_after(load_id) -%}
    _row_id between ({{ load_id }} + 1) * 10000000000 and 9223372036854775807
{%- endmacro %}
