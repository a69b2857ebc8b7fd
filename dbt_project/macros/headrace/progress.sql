{# ctl.model_progress has a row for each model that calls new_rows. A build takes the loads after
   `consumed`, up to `pending`. With `consumed` at 0 it takes every row, and so rebuilds. #}

{% macro headrace_open_window() %}
    {% if headrace_keeps_progress() %}
        {% if 'is_incremental' in model.raw_code %}
            {% do exceptions.raise_compiler_error(
                "new_rows chooses this model's rows, also when it must rebuild. Remove is_incremental()."
            ) %}
        {% endif %}
        {# A second build of this model waits here, and then sees what the first consumed. #}
        {% call statement('lock') %}
            update {{ headrace_ctl('model_progress') }} set pending = pending where {{ headrace_is_this_model() }}
        {% endcall %}
        {% set last = headrace_progress(model) %}
        {% set inputs = headrace_inputs(last.consumed if last else 0) %}
        {% set roots = inputs | map(attribute='root_table') | unique | list %}
        {% set follows = roots | length == 1 and roots[0] and headrace_is_row_by_row() %}
        {% set pending = inputs | map(attribute='load_id') | min if follows and not headrace_is_trial() else 0 %}
        {% set signature = local_md5(model.compiled_code ~ inputs | map(attribute='shape') | join) %}
        {% set continues = last and last.signature == signature and 0 < last.consumed <= pending
            and is_incremental() and not inputs | selectattr('was_reloaded') | list %}
        {% if not continues and load_relation(this) %}
            {% do adapter.dispatch('headrace_drop_indexes')() %}
        {% endif %}
        {% set row = {
            'model_name': headrace_model_name(model),
            'signature': headrace_literal(signature),
            'build_id': headrace_literal(last.build_id if continues else invocation_id),
            'root_table': headrace_literal(roots[0]) if follows else 'null',
            'consumed': last.consumed if continues else 0,
            'pending': pending,
        } %}
        {% if last %}
            update {{ headrace_ctl('model_progress') }}
            set {{ row.items() | map('join', ' = ') | join(', ') }}
            where {{ headrace_is_this_model() }}
        {% else %}
            insert into {{ headrace_ctl('model_progress') }} ({{ row | join(', ') }})
            values ({{ row.values() | join(', ') }})
        {% endif %}
    {% endif %}
{% endmacro %}


{% macro headrace_close_window() %}
    {% if headrace_keeps_progress() %}
        {% do adapter.dispatch('headrace_create_indexes')() %}
        update {{ headrace_ctl('model_progress') }} set consumed = pending where {{ headrace_is_this_model() }}
    {% endif %}
{% endmacro %}


{% macro headrace_keeps_progress() %}
    {{ return(
        execute and model.resource_type == 'model' and model.config.materialized == 'incremental'
        and load_relation(headrace_ctl('model_progress')) is not none
    ) }}
{% endmacro %}


{% macro headrace_progress(node) %}
    {% set rows = run_query(
        'select * from ' ~ headrace_ctl('model_progress') ~ ' where model_name = ' ~ headrace_model_name(node)
    ).rows %}
    {{ return(rows[0].dict() if rows else none) }}
{% endmacro %}


{% macro headrace_is_this_model() -%}
    model_name = {{ headrace_model_name(model) }}
{%- endmacro %}


{# --empty and --sample show a model only some of its rows. #}
{% macro headrace_is_trial() %}
    {{ return(invocation_args_dict.get('empty') or invocation_args_dict.get('sample')) }}
{% endmacro %}


{# A build outside `headrace run` voids what that knows of the last one. #}
{% macro headrace_forget_builds() %}
    {% if execute and selected_resources and load_relation(headrace_ctl('builds')) %}
        {% for ids in selected_resources | batch(500) %}
            delete from {{ headrace_ctl('builds') }} where node in (
                {%- for id in ids %}{{ headrace_literal(id) }}{{ ', ' if not loop.last }}{% endfor -%}
            );
        {% endfor %}
    {% endif %}
{% endmacro %}
