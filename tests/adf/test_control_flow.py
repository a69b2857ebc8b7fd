import json

import pytest

from headrace import ConfigError
from tests.fixtures.adf import activity, append, fail, reference, set_variable, wait
from tests.fixtures.web import Reply


def statuses(result):
    return {each.name: each.status for each in result.activities}


def seen(factory, *activities):
    """The variable `seen` once the last of these has ended."""
    last = set_variable("Show", "text", "@string(variables('seen'))", activities[-1]["name"])
    return json.loads(factory.run(*activities, last)["Show"].output["value"])


def test_failure_path_alone_makes_the_pipeline_succeed(factory):
    cause = " ".join(
        f"@{{activity('Try').{part}}}" for part in ("Status", "error.errorCode", "Error.Message")
    )
    result = factory.run(fail("Try"), set_variable("Catch", "text", cause, {"Try": "Failed"}))
    assert result["Catch"].output["value"] == "Failed 42 Try broke"


def test_skipped_success_path_makes_it_fail(factory):
    result = factory.failing(
        fail("Try"), wait("Catch", {"Try": "Failed"}), wait("Then", "Try"), wait("Last", "Then")
    )
    assert statuses(result) == {
        "Try": "Failed",
        "Catch": "Succeeded",
        "Then": "Skipped",
        "Last": "Skipped",
    }
    assert result.error == "Try: Try broke"


def test_skip_path_makes_it_succeed_again(factory):
    result = factory.run(fail("Try"), wait("Then", "Try"), wait("Else", {"Then": "Skipped"}))
    assert result["Else"].status == "Succeeded"


def test_conditions_of_one_activity_are_alternatives_and_all_activities_count(factory):
    result = factory.run(
        fail("A"),
        wait("B"),
        wait("Either", {"A": "Failed Skipped", "B": "Completed"}),
        wait("Both", {"Either": "Succeeded", "B": "Failed"}),
    )
    assert (result["Either"].status, result["Both"].status) == ("Succeeded", "Skipped")


def test_inactive_activity_is_not_run_and_counts_as_marked(factory):
    flow = activity("ExecuteDataFlow", "Flow") | {"state": "Inactive", "onInactiveMarkAs": "Failed"}
    result = factory.run(flow, wait("Catch", {"Flow": "Failed"}))
    assert statuses(result) == {"Flow": "Inactive", "Catch": "Succeeded"}


def test_branches_and_filter(factory):
    cases = [{"value": "2", "activities": [append("Two", "@activity('Keep').output.value")]}]
    assert seen(
        factory,
        activity("Filter", "Keep", items="@range(1, 4)", condition="@greater(item(), 2)"),
        activity(
            "Switch",
            "Pick",
            "Keep",
            on="@activity('Keep').output.FilteredItemsCount",
            cases=cases,
            defaultActivities=[fail("No")],
        ),
        activity(
            "IfCondition",
            "If",
            "Pick",
            expression="@false",
            ifTrueActivities=[fail("Nor")],
            ifFalseActivities=[append("Else", "else")],
        ),
    ) == [[3, 4], "else"]


def test_parallel_iterations_have_their_own_variables(factory):
    inner = [
        set_variable("Set", "text", "@string(item())"),
        wait("Overlap", "Set", "@div(sub(5, item()), 50.0)"),
        append("Note", "@variables('text')", "Overlap"),
    ]
    loop = activity("ForEach", "Each", items="@range(1, 4)", activities=inner)
    assert seen(factory, loop) == ["1", "2", "3", "4"]


def test_loops_nest(factory):
    inner = activity("ForEach", "Inner", items="@item()", activities=[append("Note", "@item()")])
    outer = activity(
        "ForEach", "Outer", items="@[[1, 2], [], [3]]", isSequential=True, activities=[inner]
    )
    assert seen(factory, outer) == [1, 2, 3]


def test_loop_goes_on_after_a_failed_item(factory):
    loop = activity(
        "ForEach",
        "Each",
        items=[1, 0, 2],
        isSequential=True,
        activities=[append("Note", "@div(2, item())")],
    )
    result = factory.failing(loop)
    assert [each.status for each in result.activities] == [
        "Succeeded",
        "Failed",
        "Succeeded",
        "Failed",
    ]
    assert "1 of 3 items failed. Item 2" in result.error


def test_until_runs_once_before_asking_and_outlasts_a_failure(factory):
    inner = [
        append("Note", "x"),
        set_variable("Divide", "text", "@{div(1, sub(length(variables('seen')), 1))}", "Note"),
    ]
    loop = activity(
        "Until",
        "Loop",
        expression="@equals(activity('Divide').Status, 'Succeeded')",
        activities=inner,
    )
    assert seen(factory, loop) == ["x", "x"]


def test_until_times_out(factory):
    loop = activity(
        "Until",
        "Loop",
        expression="@false",
        timeout="00:00:00.2",
        activities=[wait("Nap", seconds=60)],
    )
    assert "Timed out" in factory.failing(loop).error


def test_variable_keeps_its_type(factory):
    assert (
        "holds text, and cannot be set to an integer"
        in factory.failing(set_variable("Set", "text", "@add(1, 1)")).error
    )


def test_child_pipeline_takes_parameters_and_returns_values(factory):
    value = {
        "type": "Expression",
        "content": "@concat(pipeline().TriggeredByPipelineName, add(pipeline().parameters.n, 1))",
    }
    give = activity(
        "SetVariable",
        "Give",
        variableName="pipelineReturnValue",
        setSystemVariable=True,
        value=[{"key": "said", "value": value}],
    )
    factory.pipeline(give, name="Child", parameters={"n": {"type": "int"}})
    output = factory.output(
        activity(
            "ExecutePipeline",
            "Call",
            pipeline=reference("Child"),
            parameters={"n": "4"},
            waitOnCompletion=True,
        )
    )
    assert output["pipelineReturnValue"] == {"said": "Main5"}


def test_child_fails_its_caller_only_if_waited_for(factory):
    factory.pipeline(wait("Nap", seconds=0.1), fail("Late", "Nap"), name="Child")
    call = {"pipeline": reference("Child")}
    assert (
        factory.failing(activity("ExecutePipeline", "Call", **call, waitOnCompletion=True)).error
        == "Call: Late: Late broke"
    )
    result = factory.run(activity("ExecutePipeline", "Call", **call, waitOnCompletion=False))
    assert result["Late"].path == "Main/Call/Late"
    assert "Late broke" in result.notices[0]


def test_endless_recursion_is_stopped(factory):
    assert (
        "more than 50 deep"
        in factory.failing(activity("ExecutePipeline", "Again", pipeline=reference("Main"))).error
    )


def test_retries(factory, web_server):
    web_server.in_turn("/", Reply(status=400), Reply(status=400), {"ok": 1})
    factory.connect("api.example", web_server.url)
    call = activity(
        "WebActivity",
        "Call",
        policy={"retry": 1, "retryIntervalInSeconds": 0},
        url="https://api.example/",
    )
    assert factory.failing(call)["Call"].tries == len(web_server.requests) == 2
    assert factory.run()["Call"].tries == 1


def test_parameters_are_typed_and_checked(factory):
    declared = {"ids": {"type": "array"}, "on": {"type": "bool", "defaultValue": False}}
    factory.define("factory", "Sales", globalParameters={"env": {"type": "string", "value": "dev"}})
    text = (
        "@{pipeline().parameters.ids[1]} @{not(pipeline().parameters.on)} "
        "@{pipeline().DataFactory} @{pipeline().globalParameters.env}"
    )
    factory.pipeline(set_variable("Set", "text", text), parameters=declared)
    assert (
        factory.run(given={"IDS": "[1, 2]", "on": "True"})["Set"].output["value"]
        == "2 False Sales dev"
    )
    for given, message in [
        ({}, "Pass -p ids=VALUE"),
        ({"id": "1"}, "Did you mean 'ids'"),
        ({"ids": "a"}, "must be an array"),
    ]:
        with pytest.raises(ConfigError, match=message):
            factory.run(given=given)


def test_trigger_gives_its_parameters(factory):
    factory.pipeline(
        set_variable("Set", "text", "@formatDateTime(pipeline().parameters.start, 'HH:mm')"),
        parameters={"start": {"type": "string"}},
    )
    factory.define(
        "trigger",
        "Daily",
        type="TumblingWindowTrigger",
        pipeline={
            "pipelineReference": reference("Main"),
            "parameters": {"start": "@trigger().outputs.windowStartTime"},
        },
        typeProperties={"frequency": "Hour", "interval": 24, "startTime": "2020-01-01T06:30:00Z"},
    )
    assert factory.run(trigger="Daily")["Set"].output["value"] == "06:30"


def test_secure_input_and_output_are_used_but_not_kept(factory):
    def look(name, query, after=None, **policy):
        return activity(
            "Lookup", name, after, policy, dataset=factory.table(), source={"sqlReaderQuery": query}
        )

    pin = "@{activity('Get').output.firstRow.pin}"
    factory.pipeline(
        look("Get", "select lower('OPEN-SESAME') as pin", secureOutput=True),
        look("Use", f"select length('{pin}') as n", "Get", secureInput=True),
        look("Break", f"select * from [{pin}]", "Use", secureInput=True),
        set_variable("Set", "text", "@pipeline().parameters.key"),
        parameters={"key": {"type": "securestring"}},
    )
    printed = factory.sandbox.cli(
        "adf", "run", factory.path, "Main", "-p", "key=abracadabra", "--json"
    )
    (journal,) = (factory.sandbox.root / ".headrace" / "adf").iterdir()
    kept = {each["name"]: each for each in map(json.loads, journal.read_text().splitlines())}
    assert printed.exit_code == 1
    assert (kept["Use"]["input"], kept["Use"]["output"]) == ("***", {"firstRow": {"n": 11}})
    everywhere = (
        printed.output + journal.read_text() + str(factory.sandbox.rows("select * from ctl.runs"))
    )
    assert "open-sesame" not in everywhere and "abracadabra" not in everywhere


def test_each_activity_is_a_prefect_task(factory, prefect_api):
    loop = activity("ForEach", "Each", items=["a"], activities=[append("Note", "@item()")])
    result = factory.failing(loop, fail("Stop", "Each"), wait("Never", "Stop"))
    tasks = prefect_api.tasks(result.run_id, 4)
    assert {name: task["state_name"] for name, task in tasks.items()} == {
        "Each": "Completed",
        "Each[1]/Note": "Completed",
        "Stop": "Failed",
        "Never": "Skipped",
    }
    assert 'Output: {"name":"seen","value":"a"}' in prefect_api.logs(tasks["Each[1]/Note"])
