{# Values joined by a separator. A null is left out, with its separator. #}
{% macro join_text(values, separator) -%}
    {#- SQL Server wants at least two values. -#}
    concat_ws({{ headrace_literal(separator) }}, {{ values | join(', ') }}{{ ', null' if values | length == 1 }})
{%- endmacro %}
