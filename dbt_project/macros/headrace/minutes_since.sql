{# The minutes from a UTC timestamp, such as _loaded_at, until now. #}
{% macro minutes_since(timestamp) -%}
    {{ dbt.datediff(timestamp, headrace_utc_now(), 'minute') | replace('\n', ' ') | trim }}
{%- endmacro %}
