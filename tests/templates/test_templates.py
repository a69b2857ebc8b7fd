"""The 14 templates, by their numbers in docs/templates.md."""

import io
from datetime import UTC, datetime

import httpx
import pytest
from openpyxl import Workbook
from pyarrow import parquet

from headrace import HeadraceError
from tests.fixtures.web import Reply


def workbook(**sheets):
    book, content = Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


@pytest.fixture
def notebooks(web_server):
    """The paths that Databricks' Jobs API was asked to run. One named 'bad' fails."""
    paths = []

    def submit(request):
        paths.append(request.json["tasks"][0]["notebook_task"]["notebook_path"])
        return {"run_id": len(paths)}

    def get(_):
        ending = "FAILED" if paths[-1].endswith("bad") else "SUCCESS"
        return {"run_id": 1, "state": {"life_cycle_state": "TERMINATED", "result_state": ending}}

    routes = {"submit": submit, "get": get, "get-output": {}}
    web_server.routes |= {f"/api/2.2/jobs/runs/{name}": route for name, route in routes.items()}
    return paths


def test_1_sql_ingestion(factory):
    factory.sandbox.sqlite("create table t (Id integer, Note text); insert into t values (1, 'a')")
    raw = {"source_dbo": "main", "source_table": "t", "sink_path": "raw/t"}
    factory.run(raw=raw | {"sink_file": "t.parquet"})
    assert parquet.read_table(factory.lake / "raw/t/t.parquet").to_pylist() == [
        {"Id": 1, "Note": "a"}
    ]
    query = "SELECT Id, '@{x}' AS Text FROM t ORDER BY Id DESC;"
    factory.run(raw=raw | {"source_query": query, "sink_file": "t.csv"})
    assert factory.lines("raw/t/t.csv") == ['"Id","Text"', '"1","@{x}"']


@pytest.mark.parametrize("section", ["raw", "project"])
def test_2_and_8_a_notebook(factory, notebooks, section):
    factory.run(**{section: {"databricks_notebook": "/Shared/clean"}})
    assert notebooks == ["/Shared/clean"]


def test_3_excel_sheet(factory):
    raw = {"source_path": "raw/", "source_file": "b.xlsx", "source_sheet": "two"}
    raw |= {"sink_path": "processed/", "sink_name": "two.csv"}
    with pytest.raises(HeadraceError, match=r"fs/raw/b\.xlsx"):
        factory.run(raw=raw)
    factory.deliver("raw/b.xlsx", workbook(one=[["A"], [1]], two=[["Post Code"], ["007"], ["003"]]))
    factory.run(raw=raw)
    (factory.lake / "processed/two.csv").unlink()
    factory.run(raw=raw)
    assert factory.lines("processed/two.csv") == ['"Post Code"', '"007"', '"003"']


def test_4_many_excel_sheets(factory):
    factory.deliver("in/a.xlsx", workbook(s1=[["A"], [1]], s2=[["B"], [2]]))
    factory.deliver("in/b.xlsx", workbook(s1=[["A"], [3]], s2=[["B"], [4]]))
    sheets = [{"source_sheet": name, "sink_file": f"{name}.csv"} for name in ("s1", "s2")]
    factory.run(raw={"source_path": "in/", "sink_path": "out", "excel": sheets})
    assert factory.lines("out/s1.csv") == ['"A"', '"1"', '"3"']
    assert factory.lines("out/s2.csv") == ['"B"', '"2"', '"4"']


def test_5_web_url(factory, web_server):
    web_server.routes["/export"] = b"a;b\r\n1;02\r\n"
    url = f"{web_server.url}/export?q=a+b&sig=a-long-signature"
    factory.run(raw={"source_url": url, "sink_path": "raw", "sink_file": "t.csv"})
    assert (factory.lake / "raw/t.csv").read_bytes() == b"a;b\r\n1;02\r\n"
    assert web_server.requests[-1].query == {"q": "a b", "sig": "a-long-signature"}
    assert "a-long-signature" not in str(factory.sandbox.rows("select * from ctl.files"))


def test_6_function_ingestion(factory, web_server):
    web_server.routes["/api/fetch"] = {"rows": 1}
    factory.run(raw={"func_name": "fetch"})
    [request] = web_server.requests
    assert (request.method, request.headers["x-functions-key"]) == ("POST", "a-long-key")


@pytest.mark.parametrize("status", [200, 500])
def test_7_sharepoint(factory, web_server, status):
    def logic_app(request):
        httpx.post(request.json["callBackUri"], json={"StatusCode": status})
        return Reply(status=202)

    web_server.routes["/invoke"] = logic_app
    url = f"{web_server.url}/invoke?sv=1.0&sig=a-long-signature"
    config = factory.config(raw={"source_path": "Shared Documents/a/", "logic_app_url": url})
    assert factory.sandbox.cli("template", config).exit_code == (status != 200)
    [request] = web_server.requests
    assert request.json["configPath"] == "Shared Documents/a/"
    assert request.query == {"sv": "1.0", "sig": "a-long-signature"}


def test_9_a_failed_notebook_stops_the_rest_and_is_alerted(factory, notebooks, web_server):
    web_server.routes["/notify"] = b""
    factory.sandbox.configure("alerts", {"on": "failure", "connection": "notify"})
    listed = [{"databricks_notebook": f"/{name}"} for name in ("first", "bad", "never")]
    with pytest.raises(HeadraceError, match="/bad ended as FAILED"):
        factory.run(project={"databricks_orchestrator_notebook": "/all", "databricks": listed})
    assert notebooks == ["/first", "/bad"]
    assert "/bad ended as FAILED" in web_server.requests[-1].body.decode()


@pytest.mark.parametrize(
    ("cells", "called"),
    [({"func_name": "b"}, "b"), ({"functions": [{"func_name": "b"}, {"func_name": "a"}]}, "ba")],
)
def test_10_and_11_functions_get_the_latest_folder(factory, web_server, cells, called):
    web_server.routes |= {"/api/a": {}, "/api/b": {}}
    factory.deliver("raw/zzz/a.csv", "")
    with pytest.raises(HeadraceError, match="no folder named by a date"):
        factory.run(project={"source_path": "raw"} | cells)
    for folder in ("2023-12-31", "2024-02-01", "2024-13-01"):
        factory.deliver(f"raw/{folder}/a.csv", "")
    factory.run(project={"source_path": "raw"} | cells)
    assert [(request.path, request.json) for request in web_server.requests] == [
        (f"/api/{name}", {"latestFolder": "2024-02-01"}) for name in called
    ]


def test_12_copy_file(factory):
    project = {"source_path": "raw/", "source_name": "a.csv", "sink_path": "proc/"}
    factory.deliver("raw/2024-01-01/a.csv", "n\n1\n")
    factory.deliver("raw/2024-01-02/a.csv", "n\n2\n")
    factory.run(project=project | {"sink_name": "copy.csv"})
    factory.run(project=project | {"sink_name": "copy.jsonl"})
    assert factory.lines("proc/copy.csv") + factory.lines("proc/copy.jsonl") == [
        "n",
        "2",
        '{"n":2}',
    ]
    factory.deliver("raw/2024-01-03/other.csv", "n\n3\n")
    with pytest.raises(HeadraceError, match="has no 'fs/raw/2024-01-03/a"):
        factory.run(project=project | {"sink_name": "copy.csv"})


def test_13_the_procedure_empties_the_table_only_once_the_file_is_read(postgres_factory):
    factory, sandbox = postgres_factory, postgres_factory.sandbox
    sandbox.execute(
        "create schema dbo; create procedure dbo.prepare() language plpgsql as $$ begin "
        "drop table if exists stg.t; create table stg.t (n numeric(5, 1), d date); end $$"
    )
    staging = {"stored_procedure": "[dbo].[prepare]", "sink_table": "t"}
    staging |= {"source_path": "proc/", "source_file": "t.csv"}
    for day in (1, 2):
        factory.deliver(f"proc/2024-01-0{day}/t.csv", f"n,d\n{day},2024-05-06\n")
        factory.run(staging=staging)
    for name in ("other.csv", "t.csv"):
        factory.deliver(f"proc/2024-01-03/{name}", "n,d\nthree,2024-05-06\n")
        with pytest.raises(HeadraceError):
            factory.run(staging=staging)
        assert sandbox.rows("select n::text, d::text from stg.t") == [("2.0", "2024-05-06")]


def test_14_many_tables(factory):
    staging = [
        {"source_path": name, "source_file": "t.csv", "sink_table": table, "stored_procedure": "p"}
        for name, table in (("a", "a"), ("b", "[mart].[b]"))
    ]
    for day in (1, 2):
        factory.deliver(f"a/2024-01-0{day}/t.csv", f"n\n{day}\n")
        factory.deliver(f"b/2023-01-0{day}/t.csv", f"m\n{day}0\n")
        result = factory.run(staging=staging)
    assert factory.sandbox.rows("select n, m from stg.a, mart.b") == [(2, 20)]
    assert "DuckDB has no stored procedures" in result.notices[0]


def test_sections_hand_on_through_dated_folders(factory):
    factory.sandbox.sqlite("create table t (Id integer); insert into t values (1), (2)")
    copy = {"source_file": "t.parquet", "sink_file": "t.parquet"}
    factory.run(
        staging=[{"metric": "m", "sink_table": "t"}],
        raw={"source_query": "select * from t", "sink_path": "raw/", "sink_file": "t.parquet"},
        proc=copy | {"source_path": "raw/", "sink_path": "proc/"},
        project=copy | {"source_path": "proc/", "sink_path": "done/", "metric": "m"},
    )
    assert factory.sandbox.rows("select id from stg.t order by id") == [(1,), (2,)]
    [folder] = (factory.lake / "done").iterdir()
    assert abs(datetime.now(UTC) - datetime.fromisoformat(f"{folder.name}T12:00Z")).days == 0
