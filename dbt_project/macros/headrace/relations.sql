{# A column that the source's YAML declares and the table lacks is null. #}
{% macro headrace_select(relation, added={}, filter='') -%}
    {%- set source = headrace_source(relation) -%}
    {%- set exists = not source or load_relation(relation) -%}
    {%- set wanted = {} -%}
    {%- for column in (source.columns.values() if source else []) -%}
        {%- do wanted.update({column.name: column.data_type or 'text'}) -%}
    {%- endfor -%}
    {%- if not exists -%}
        {%- do wanted.update(added) -%}
    {%- elif wanted -%}
        {%- set gained = [] -%}
        {%- for column in adapter.get_columns_in_relation(relation) -%}
            {%- if not wanted.pop(column.name, none) and column.name[0] != '_' -%}
                {%- do gained.append(column.name) -%}
            {%- endif -%}
        {%- endfor -%}
        {%- do headrace_refuse_renames(source, wanted, gained) if wanted and gained -%}
    {%- endif -%}
    {%- set items = ['*'] if exists else [] -%}
    {%- for name, type in wanted.items() -%}
        {%- do items.append('cast(null as ' ~ headrace_type(type) ~ ') as ' ~ adapter.quote(name)) -%}
    {%- endfor -%}
    select {{ items | join(', ') }} {{ ('from ' ~ relation ~ ' ' ~ filter) | trim if exists else 'where 1 = 0' }}
{%- endmacro %}


{# Only a reload takes a column away. If another came too, nulls would hide a rename. #}
{% macro headrace_refuse_renames(source, lost, gained) %}
    {% set staged = load_relation(headrace_ctl('staged_tables')) and headrace_staged_input(source, 0) %}
    {% if staged and staged.was_reloaded %}
        {% do exceptions.raise_compiler_error(
            source.schema ~ '.' ~ source.identifier ~ ' was reloaded without ' ~ lost | join(', ') ~ ', and with '
            ~ gained | join(', ') ~ '. Run headrace generate, or bring ' ~ source.original_file_path
            ~ ' and its models up to date.'
        ) %}
    {% endif %}
{% endmacro %}


{# The source that a relation stands for, if it is one. #}
{% macro headrace_source(relation) %}
    {% if execute and not relation.is_cte %}
        {% for id in model.depends_on.nodes if id in graph.sources %}
            {% set source = graph.sources[id] %}
            {% if (source.schema, source.identifier) == (relation.schema, relation.identifier) %}
                {{ return(source) }}
            {% endif %}
        {% endfor %}
    {% endif %}
    {{ return(none) }}
{% endmacro %}


{% macro headrace_ctl(table) %}
    {{ return(api.Relation.create(target.database, 'ctl', table)) }}
{% endmacro %}


{% macro headrace_model_name(node) %}
    {{ return(headrace_literal(node.schema ~ '.' ~ node.alias)) }}
{% endmacro %}
