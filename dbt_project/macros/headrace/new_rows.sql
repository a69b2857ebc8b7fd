{# The rows of a staged table, or of a model built on one, that this model has not consumed yet.
   The model also loses the rows that have gone since. In a table or view, it gives all rows. #}
{% macro new_rows(relation) -%}
    {%- if not execute -%}
        {%- do config(
            incremental_strategy='headrace',
            pre_hook='{{ headrace_open_window() }}',
            post_hook='{{ headrace_close_window() }}',
        ) -%}
    {%- endif -%}
    {%- set added = {'_row_id': 'integer', '_load_id': 'integer', '_loaded_at': 'timestamp', '_source': 'text'} -%}
    {{ headrace_select(relation, added, headrace_unconsumed() if headrace_keeps_progress() else '') }}
{%- endmacro %}


{% macro headrace_unconsumed() -%}
    where _load_id > (select coalesce(max(consumed), 0) from {{ headrace_ctl('model_progress') }} where {{ headrace_is_this_model() }})
{%- endmacro %}
