{# Fails for each key that more than one row has. Null parts, case and trailing spaces all count. #}
{% test unique_key(model, columns) %}
    select count(*) as copies{% for column in columns %}, min(cast({{ column }} as {{ headrace_type('text') }})) as {{ column }}{% endfor %}
    from {{ model }}
    group by {{ headrace_key_parts(columns) }}
    having count(*) > 1
{% endtest %}
