{# One row for each key: the one loaded last, unless order_by says otherwise. A null in the key
   is a value like any other. The result has the extra column _rank, which is always 1. #}
{% macro latest_per_key(relation, key, order_by='_row_id desc') -%}
    select * from (
        select *, row_number() over (partition by {{ headrace_key_parts(key) }} order by {{ order_by }}) as _rank
        from {{ relation }}
    ) as ranked
    where _rank = 1
{%- endmacro %}
