{# What `headrace run` gives a test in place of its model: the rows that came after load `passed`,
   and those that may share a key with them. All rows, if the model has been rebuilt since. #}
{% macro headrace_untested_rows(rows, key, build_id, passed) %}
    {% set tested = graph.nodes[model.attached_node] %}
    {% set progress = headrace_progress(tested) %}
    {% if not progress or progress.build_id != build_id %}
        {{ return(rows) }}
    {% endif %}
    {% set is_new = headrace_rows_after(passed) %}
    {% set new = tested.relation_name ~ ' where ' ~ is_new %}
    {% set conditions = [] if key else [is_new] %}
    {% for part in headrace_never_null(key, new) %}
        {% do conditions.append(part ~ ' in (select ' ~ part ~ ' from ' ~ new ~ ')') %}
    {% endfor %}
    {{ return('(select * from ' ~ rows ~ ' where ' ~ conditions | join(' and ') ~ ') untested' if conditions else rows) }}
{% endmacro %}


{# The expressions that plain equality, and so an index, can match for all of these rows. #}
{% macro headrace_never_null(expressions, rows) %}
    {% set query %}
        select count(*) as total{% for each in expressions %}, count({{ each }}) as filled_{{ loop.index }}{% endfor %}
        from {{ rows }}
    {% endset %}
    {% set counts, found = expressions and run_query(query)[0], [] %}
    {% for each in expressions %}
        {% do found.extend([each] if counts[loop.index] == counts[0] else []) %}
    {% endfor %}
    {{ return(found) }}
{% endmacro %}
