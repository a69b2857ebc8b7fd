{# The config tables are seeded as text: left to guess, dbt would turn 007 into 7. #}

{% macro is_config_table(node) %}
    {{ return(node.resource_type == 'seed' and 'config_tables' in node.original_file_path) }}
{% endmacro %}


{% macro load_agate_table() %}
    {% if not is_config_table(model) %}
        {{ return(builtins.load_agate_table()) }}
    {% endif %}
    {# A query's result is the only way for a macro to reach agate's reader and its text type. #}
    {% set agate = run_query("select 'a' as a") %}
    {% set text = agate.column_types[0] %}
    {% do text.null_values.append('') %}
    {% set path = model.root_path ~ '/' ~ model.original_file_path %}
    {% set widths = {} %}
    {% for delimiter in ',;\t|' %}
        {% set header = agate.from_csv(path, encoding='utf-8-sig', delimiter=delimiter, row_limit=0) %}
        {% do widths.update({delimiter: header.column_names | length}) %}
    {% endfor %}
    {% set delimiter, width = widths.items() | max(attribute=1) %}
    {{ return(agate.from_csv(
        path, encoding='utf-8-sig', delimiter=delimiter, skipinitialspace=true, column_types=[text] * width
    )) }}
{% endmacro %}


{% macro create_csv_table(model, agate_table) %}
    {% set types = {}.fromkeys(agate_table.column_names, headrace_type('text')) %}
    {% set as_text = dict(model, config=dict(model.config, column_types=types)) %}
    {{ return(dbt.create_csv_table(as_text if is_config_table(model) else model, agate_table)) }}
{% endmacro %}
