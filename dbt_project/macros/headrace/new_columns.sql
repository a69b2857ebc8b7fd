{# The columns that a staged table has gained: those that its source's YAML does not declare and
   this model does not select. Each is followed by a comma. #}
{% macro new_columns(relation) -%}
    {%- set source = headrace_source(relation) -%}
    {%- if source and load_relation(relation) -%}
        {%- set sql = modules.re.sub('(?s)--[^\\n]*|{[{%#].*?[}%#]}', ' ', model.raw_code | lower) -%}
        {%- set named = modules.re.findall('(\\w+)"?(?=\\s*,|\\s+from\\b|\\s+as\\s+[\\w"])', sql) -%}
        {%- for column in adapter.get_columns_in_relation(relation) -%}
            {%- if column.name not in source.columns and column.name not in named -%}
                {{ adapter.quote(column.name) }},
            {%- endif -%}
        {%- endfor -%}
    {%- endif -%}
{%- endmacro %}
