{# A date or timestamp as text. The pattern takes %Y, %y, %m, %d, %H, %M and %S. #}
{% macro format_date(value, pattern) -%}
    {%- for code in modules.re.findall('%.?', pattern) if code[1:] not in 'YymdHMS' | list -%}
        {%- do exceptions.raise_compiler_error(
            "format_date does not know '" ~ code ~ "'. Use %Y, %y, %m, %d, %H, %M and %S."
        ) -%}
    {%- endfor -%}
    {{ adapter.dispatch('headrace_format_date')(value, pattern) }}
{%- endmacro %}
