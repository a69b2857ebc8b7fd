"""The functions that read the scope."""

from headrace.expressions.functions.registry import function
from headrace.expressions.scope import Absent, Scope
from headrace.expressions.timestamps import Timestamp
from headrace.expressions.values import member, to_text


@function("pipeline")
def pipeline(scope: Scope) -> object:
    started = scope.trigger_time and Timestamp.parse(to_text(scope.trigger_time)).format()
    return {
        "parameters": dict(scope.parameters),
        "DataFactory": scope.factory,
        "Pipeline": scope.pipeline,
        "RunId": scope.run_id,
        "GroupId": scope.run_id,
        "TriggerType": "Manual",
        "TriggerName": "Manual",
        "TriggerId": scope.run_id,
        "TriggerTime": started,
        **scope.system,
    }


@function("item")
def item(scope: Scope) -> object:
    if scope.item is Absent.ITEM:
        raise ValueError("there is no item here. It needs a for_each, a ForEach or a Filter.")
    return scope.item


@function("activity")
def activity(scope: Scope, name: str) -> object:
    finished = {
        each: {"output": output, **scope.outcomes.get(each, {})}
        for each, output in scope.outputs.items()
    }
    return member(finished, name, "finished step or activity")


@function("variables")
def variables(scope: Scope, name: str) -> object:
    return member(scope.variables, name, "variable")


@function("dataset")
def dataset(scope: Scope) -> object:
    return dict(scope.dataset)


@function("linkedService")
def linked_service(scope: Scope) -> object:
    return dict(scope.linked_service)


@function("trigger")
def trigger(scope: Scope) -> object:
    return dict(scope.trigger)


@function("triggerOutputs")
def trigger_outputs(scope: Scope) -> object:
    return scope.trigger.get("outputs")


@function("triggerBody")
def trigger_body(scope: Scope) -> object:
    outputs = trigger_outputs(scope)
    return outputs.get("body") if isinstance(outputs, dict) else None
