{# Makes a model that calls new_rows keep every version of each key: type 2 history. It gives the
   columns _valid_from and _valid_to, which is null for the current version. #}
{% macro history_columns(key) -%}
    {%- if not execute -%}
        {#- Staging holds only the present, so a full refresh could not bring the past back. -#}
        {%- do config(
            materialized='incremental',
            full_refresh=false,
            meta={'history_key': [key] if key is string else key},
        ) -%}
    {%- endif -%}
    _loaded_at as _valid_from, cast(null as {{ headrace_type('timestamp') }}) as _valid_to
{%- endmacro %}
