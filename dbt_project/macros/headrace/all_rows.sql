{# All rows of a source; none, with the columns of its YAML, until a load has made the table. #}
{% macro all_rows(relation) -%}
    {{ headrace_select(relation) }}
{%- endmacro %}
