{# For each input of this model: the staged table whose rows it holds, if any; the last load in
   it; and its shape, which changes when rows that were consumed no longer hold. #}
{% macro headrace_inputs(consumed) %}
    {% set inputs = [] %}
    {% for id in model.depends_on.nodes | unique | sort %}
        {% set input = headrace_staged_input(graph.sources[id], consumed) if id in graph.sources
            else headrace_model_input(graph.nodes.get(id)) %}
        {% do inputs.append(input or {'root_table': none, 'load_id': 0, 'shape': '', 'was_reloaded': false}) %}
    {% endfor %}
    {{ return(inputs) }}
{% endmacro %}


{% macro headrace_staged_input(source, consumed) %}
    {% set query %}
        select root_table, last_load_id, load_name, (
            select count(*) from {{ headrace_ctl('removals') }} as removals
            where removals.staged_table = staged.root_table
                and removals.load_id > {{ consumed }} and removals.row_id is null
        ) as reloads
        from {{ headrace_ctl('staged_tables') }} as staged
        where staged.staged_table = {{ headrace_literal(source.schema ~ '.' ~ source.identifier) }}
    {% endset %}
    {% for staged in run_query(query) if source.database == target.database %}
        {% set relation = adapter.get_relation(source.database, source.schema, source.identifier) %}
        {% if not relation %}
            {% do exceptions.raise_compiler_error(
                source.schema ~ '.' ~ source.identifier ~ ' is gone. Load it again: headrace load -s '
                ~ staged.load_name ~ ' --full'
            ) %}
        {% endif %}
        {{ return({
            'root_table': staged.root_table,
            'load_id': staged.last_load_id | int,
            'shape': headrace_column_types(relation) | string,
            'was_reloaded': staged.reloads > 0,
        }) }}
    {% endfor %}
    {{ return(none) }}
{% endmacro %}


{% macro headrace_model_input(node) %}
    {% set follows_staging = node and node.config.materialized == 'incremental'
        and node.config.incremental_strategy == 'headrace' and not node.config.meta.history_key %}
    {% set progress = follows_staging and headrace_progress(node) %}
    {{ return(progress and {
        'root_table': progress.root_table,
        'load_id': progress.consumed | int,
        'shape': progress.build_id,
        'was_reloaded': false,
    }) }}
{% endmacro %}


{# Whether each row of the result comes from one staged row and its children alone. Where the SQL
   leaves any doubt it is not, and the model is rebuilt. #}
{% macro headrace_is_row_by_row() %}
    {% set re = modules.re %}
    {% set code = re.sub('from \\S+ ' ~ re.escape(headrace_unconsumed()), '', model.compiled_code) %}
    {% for id in model.depends_on.nodes %}
        {% set input = graph.sources.get(id) or graph.nodes.get(id) %}
        {% if not input or not input.relation_name or input.relation_name in code %}
            {{ return(false) }}
        {% endif %}
    {% endfor %}
    {% set code = re.sub("(?s)'[^']*'|\"[^\"]*\"|--[^\\n]*|/\\*.*?\\*/", ' ', code) | lower %}
    {% set code = re.sub(
        '\\bjoin\\s+\\w+(\\s+(as\\s+)?\\w+)?\\s+(on\\s+\\w+\\._row_id\\s*=\\s*\\w+\\._row_id|using\\s*\\(_row_id)\\b', ' ', code
    ) %}
    {% set mixes_rows = re.search(
        '\\b(join|over|distinct|group\\s+by|limit|top|fetch|except|intersect|union(?!\\s+all)|pivot'
        ~ '|current_date|current_timestamp|now|getdate|getutcdate|sysdatetime|sysutcdatetime)\\b'
        ~ '|\\b(count|sum|avg|min|max|any_value|first|last|\\w*agg)\\s*\\('
        ~ '|(?<!\\bas)(?<!\\bfrom)(?<!\\s)\\s*\\(\\s*select\\b|\\bfrom\\s+\\w+(\\s+(as\\s+)?\\w+)?\\s*,',
        code,
    ) %}
    {% set existing = load_relation(this) %}
    {{ return(not mixes_rows and (not existing or '_row_id' in headrace_column_types(existing))) }}
{% endmacro %}
