"""Deploys schedules.csv to a Prefect server, and runs what comes due."""

import asyncio
import signal
import threading
from collections.abc import Callable
from typing import Any

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from headrace.config.settings import Schedule
from headrace.connections.project import Project
from headrace.flows.library import run_flow

ON_DEMAND = "on-demand"
POLL_SECONDS = 5
_TAG = "schedules.csv"


def deployments(project: Project) -> list[RunnerDeployment]:
    """One for each schedule, and one to start by hand."""
    rows = {ON_DEMAND: None} | {row.name: row for row in project.config.schedules}
    return [_deployment(project, name, row) for name, row in rows.items()]


def serve_deployments(wanted: list[RunnerDeployment], on_ready: Callable[[], None]) -> None:
    """Until Ctrl-C or SIGTERM, which stop the runs under way and pause the schedules."""
    with get_client(sync_client=True) as client:
        for old in client.read_deployments():
            if _TAG in old.tags:
                _end_lost_runs(client, old)
                if old.name not in {each.name for each in wanted}:
                    client.delete_deployment(old.id)
    # By default a run may start ten seconds early, which at midnight is the wrong day.
    runner = Runner("headrace", query_seconds=POLL_SECONDS, prefetch_seconds=0)
    for deployment in wanted:
        runner.add_deployment(deployment)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, runner.handle_sigterm)
    on_ready()
    asyncio.run(runner.start())


def _end_lost_runs(client: SyncPrefectClient, deployment: DeploymentResponse) -> None:
    """A run that died with the last server still holds its slot, which cancels every later one."""
    under_way = {"any_": ["PENDING", "RUNNING", "CANCELLING"]}
    lost = {"deployment_id": {"any_": [deployment.id]}, "state": {"type": under_way}}
    for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(lost)):
        client.set_flow_run_state(run.id, Crashed(message="Its server ended early."), force=True)
    if limit := deployment.global_concurrency_limit:
        freed = GlobalConcurrencyLimitUpdate(active_slots=0)
        client.update_global_concurrency_limit(limit.name, freed)


def _deployment(project: Project, name: str, row: Schedule | None) -> RunnerDeployment:
    parameters: dict[str, Any] = {"project": str(project.root), "target": project.target}
    try:
        return RunnerDeployment.from_flow(
            run_flow,
            name,
            schedule=Cron(row.cron, timezone=row.timezone) if row else None,
            parameters=parameters | ({"select": list(row.select)} if row and row.select else {}),
            tags=[_TAG],
            # Runs that come due during a slow one would otherwise pile up.
            concurrency_limit=ConcurrencyLimitConfig(
                limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
            )
            if row
            else None,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except ValueError as error:
        assert row
        cause = error.errors()[0]["msg"] if hasattr(error, "errors") else error
        raise row.origin.error(f"Prefect refuses this schedule. {cause}") from None
