"""The order in which activities run, and whether they succeeded as a whole."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial

from headrace.adf.definitions import Activity
from headrace.runs.threads import in_thread


def run_graph(graph: list[Activity], perform: Callable[[Activity, bool], str]) -> list[Activity]:
    """Start each activity once those that it depends on are over, and give the deciding failures.

    `perform` is told whether the activity's conditions hold, and gives its outcome.
    """
    outcomes: dict[str, str] = {}
    running: dict[Future[str], str] = {}
    waiting = list(graph)
    while waiting or running:
        for activity in [each for each in waiting if each.depends_on.keys() <= outcomes.keys()]:
            waiting.remove(activity)
            due = all(outcomes[name] in wanted for name, wanted in activity.depends_on.items())
            running[in_thread(partial(perform, activity, due))] = activity.name
        # With a timeout, since Windows delivers Ctrl-C only between waits.
        for future in wait(running, 1, FIRST_COMPLETED).done:
            outcomes[running.pop(future)] = future.result()
    return _deciding_failures(graph, outcomes)


def _deciding_failures(graph: list[Activity], outcomes: dict[str, str]) -> list[Activity]:
    """ADF judges by the last activities, and for a skipped one by those before it."""
    followed = {name for activity in graph for name in activity.depends_on}
    by_name = {activity.name: activity for activity in graph}
    judged = [name for name in by_name if name not in followed]
    for name in judged:  # grows while it is read
        if outcomes[name] == "Skipped":
            judged += [each for each in by_name[name].depends_on if each not in judged]
    return [each for each in graph if each.name in judged and outcomes[each.name] == "Failed"]
