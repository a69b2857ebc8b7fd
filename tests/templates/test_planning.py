import json

import pytest

from headrace import ConfigError

STAGING = {"source_path": "a", "source_file": "a.csv", "sink_table": "t"}
COPY = {"source_path": "a", "source_file": "a.csv", "sink_path": "b", "sink_file": "b.csv"}


def output(name):
    return {"metric": name, "sink_path": name, "sink_file": "x.csv", "databricks_notebook": "/n"}


def test_check_touches_nothing_and_shows_no_signature(factory, web_server):
    url = f"{web_server.url}/invoke?sig=a-long-signature"
    config = factory.config(
        ingestion={"source_path": "a", "logic_app_url": url}, staging=STAGING, validation=[{"a": 1}]
    )
    result = factory.sandbox.cli("template", config, "--check", "--json", "--lake", "other")
    plan = json.loads(result.output)
    assert [(work["stage"], work["template"]) for work in plan["work"]] == [
        (0, "SharePoint"),
        (1, "Table staging"),
    ]
    assert ["validation" in plan["notices"][0], "'other'" in plan["notices"][1]] == [True, True]
    assert "a-long-signature" not in result.output
    assert web_server.requests == []
    assert not (factory.sandbox.root / "data").exists()
    assert factory.sandbox.cli("template", config, "--lake", "other").exit_code == 2


def test_one_section_alone(factory):
    config = factory.config(proc=COPY, staging=STAGING)
    result = factory.sandbox.cli("template", config, "--check", "--section", "staging")
    assert ("staging_t" in result.output, "proc_b" in result.output) == (True, False)


def test_a_staging_row_finds_its_file_by_metric_before_position(factory):
    plan = factory.plan(
        project={"databricks": [output("a"), output("b"), output("c")]},
        staging=[{"metric": name, "sink_table": f"t_{name}"} for name in ("b", "a", "renamed")],
    )
    assert [work.does for work in plan.work[3:]] == [
        "fs/b/{latest}/x.csv -> stg.t_b",
        "fs/a/{latest}/x.csv -> stg.t_a",
        "fs/c/{latest}/x.csv -> stg.t_renamed",
    ]
    assert "same position" in plan.notices[0]


def test_the_projects_own_loads_are_left_alone(factory):
    load = {"name": "staging_t", "connection": "lake", "path": "*.csv"}
    factory.sandbox.configure("files", load)
    assert factory.plan(staging=STAGING).work[0].name == "staging_t_2"
    with pytest.raises(ConfigError, match="is written by load 'staging_t'"):
        factory.plan(staging=STAGING | {"sink_table": "staging_t"})


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({}, "nothing in it fits a template"),
        ({"raw": {"source_path": "a", "sink_path": "b"}}, "would need source_file and sink_file"),
        ({"raw": {"source_sheet": "a"}}, "raw: source_path is missing"),
        ({"raw": {"source_url": "file:///a"}}, "no web address"),
        ({"raw": {"func_name": 7}}, "func_name is not text"),
        ({"raw": "text"}, "raw: this is not an object"),
        ({"proc": COPY | {"sink_path": "../b"}}, "leads outside"),
        ({"stagging": STAGING}, "Did you mean 'staging'"),
        ({"staging": STAGING | {"stored_procedur": "p"}}, "Did you mean 'stored_procedure'"),
        ({"staging": [STAGING, STAGING]}, r"staging\[1\]: stg.t is written by"),
        ({"staging": {"sink_table": "t"}}, "nothing says which file fills t"),
    ],
)
def test_refusals_name_the_place_and_the_cause(factory, sections, message):
    with pytest.raises(ConfigError, match=message):
        factory.plan(**sections)


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"pipeline": {\n"a": 1,}}', "line 2"), ('{"properties": {}}', "headrace adf run")],
)
def test_other_files(sandbox, content, message):
    result = sandbox.cli("template", sandbox.write("config.json", content))
    assert (result.exit_code, message in result.output) == (2, True)
