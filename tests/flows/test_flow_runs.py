import json
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import yaml

import headrace
from headrace.connections.project import Project
from headrace.flows.api import Api, known_api
from headrace.runs.outcome import RunFailedError
from tests.fixtures.runs import SHOP, failing_load, step, table
from tests.fixtures.servers import free_port
from tests.fixtures.web import Reply

CHECKOUT = Path(__file__).parents[2]


def test_each_load_and_step_is_a_named_task_with_its_logs(shop, prefect_api):
    shop.write("code.py", "def greet(): print('hello from the step')")
    shop.configure("tables", table("a", watermark_column="id"), table("gone"), table("b", stage=1))
    shop.configure("steps", step("greet", "python", "code.py:greet"))
    result = failing_load(shop)

    tasks = prefect_api.tasks(result.run_id, 4)
    ends = {name: task["state_name"] for name, task in tasks.items()}
    assert ends == {"a": "Completed", "gone": "Failed", "greet": "Completed", "b": "Skipped"}
    assert "hello from the step" in prefect_api.logs(tasks["greet"])
    assert result["gone"].errors[0] in prefect_api.logs(tasks["gone"])
    state = prefect_api.get(f"flow_runs/{result.run_id}")["state"]
    assert (state["type"], state["message"][:6]) == ("FAILED", "gone: ")
    [artifact] = prefect_api.find("artifacts", artifacts={"flow_run_id": {"any_": [result.run_id]}})
    [row] = [row for row in json.loads(artifact["data"]) if row["name"] == "a"]
    assert (artifact["type"], row["rows_written"], row["mark"]) == ("table", 2, "2")


def test_each_model_is_a_task_and_one_that_fails_fails_the_flow(shop, prefect_api):
    shop.configure("tables", table("a"))
    shop.write("dbt_project/models/good.sql", "select 1 as n")
    shop.write("dbt_project/models/bad.sql", "select nothing")
    shop.write("dbt_project/models/after.sql", "select * from {{ ref('bad') }}")
    with pytest.raises(RunFailedError) as raised:
        headrace.run(project=shop.root)
    run_id = raised.value.result.run_id
    ends = {name: task["state_name"] for name, task in prefect_api.tasks(run_id, 4).items()}
    assert ends.items() >= {"good": "Completed", "bad": "Failed", "after": "Skipped"}.items()
    assert "bad: " in prefect_api.get(f"flow_runs/{run_id}")["state"]["message"]


def test_no_secret_reaches_prefect(shop, prefect_api, web_server):
    secret = "planted-9f31c7e2"
    shop.write(".env", f"KEY={secret}")
    shop.write("code.py", "import os\ndef leak(): print(os.environ['KEY']); int(os.environ['KEY'])")
    web_server.routes["/api/f"] = Reply(f"{secret} is refused", 401)
    shop.configure(
        "connections", SHOP, {"name": "app", "url": web_server.url, "auth": "key ${KEY}"}
    )
    steps = step("f", "function", "f", connection="app"), step("leak", "python", "code.py:leak")
    shop.configure("steps", *steps)
    result = failing_load(shop, parameters={"careless": secret})
    assert "***" in prefect_api.logs(prefect_api.tasks(result.run_id, 2)["leak"])
    with closing(sqlite3.connect(prefect_api.home / "prefect.db")) as database:
        assert not any(secret in line for line in database.iterdump())
    assert secret not in repr(shop.rows("select * from ctl.runs"))


def test_the_example_flows_are_those_that_prefect_yaml_deploys(shop, prefect_api):
    from headrace.flows.engine import using

    shop.configure("tables", table("a"), table("b"))
    shutil.copytree(CHECKOUT / "flows", shop.root / "flows")
    deployments = yaml.safe_load((CHECKOUT / "prefect.yaml").read_text())["deployments"]
    for deployment, name in zip(deployments, "ab", strict=True):
        file, function = deployment["entrypoint"].split(":")
        with using(Api(prefect_api.url)):
            runpy.run_path(shop.root / file)[function]([name])
    assert shop.rows("select command, status from ctl.runs order by started_at") == [
        ("run", "succeeded"),
        ("load", "succeeded"),
    ]


def test_a_deployed_flow_that_cannot_plan_fails_and_alerts(shop, prefect_api, web_server):
    from headrace.flows import load_flow
    from headrace.flows.engine import using

    web_server.routes["/"] = Reply()
    hook = {"name": "hook", "url": web_server.url}
    shop.configure("connections", SHOP | {"url": "sqlite:///${UNSET}"}, hook)
    shop.configure("tables", table("a"))
    shop.configure("alerts", {"on": "failure", "connection": "hook"})
    with using(Api(prefect_api.url)):
        assert load_flow(str(shop.root), return_state=True).is_failed()
    assert "needs UNSET" in web_server.requests[0].json["error"]


def test_a_server_that_is_down_does_not_stop_the_loads(shop, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{free_port()}/api")
    shop.configure("tables", table("a"))
    result = headrace.load(project=shop.root)
    assert (result["a"].rows_written, "does not answer" in result.notices[0]) == (2, True)


def test_the_api_is_found_in_prefects_profile_unless_the_project_names_one(shop, monkeypatch):
    profiles = 'active = "team"\n[profiles.team]\nPREFECT_API_URL = "http://127.0.0.1:1/api"\n'
    assert known_api(Project.open(shop.root)) is None
    monkeypatch.setenv("PREFECT_HOME", str(shop.write("home/profiles.toml", profiles).parent))
    assert known_api(Project.open(shop.root)).url == "http://127.0.0.1:1/api"
    shop.write(".env", "PREFECT_API_URL=http://127.0.0.1:2/api")
    assert known_api(Project.open(shop.root)).url == "http://127.0.0.1:2/api"
