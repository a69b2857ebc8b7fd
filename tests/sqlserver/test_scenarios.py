"""The shipped example, with SQL Server as its warehouse and as the source of its tables."""

from decimal import Decimal

from headrace.scaffold.project import write_project
from headrace.scaffold.sample_data import write_sample_data
from tests.fixtures.sqlserver import dbt_output
from tests.fixtures.transform import DbtSandbox

ADDED = ("_row_id", "_load_id", "_loaded_at")
EDW = ("employee", "covid", "student", "hierarchy", "hr_employee", "item")


def example(root, output=None):
    write_project(root, with_example=True)
    write_sample_data(root)
    return DbtSandbox(root, output)


def succeeds(sandbox, *select):
    result = sandbox.run(*select)
    assert [each for each in result.outcomes if each.status == "failed"] == []


def as_text(rows):
    """A time with seven digits is text on some servers, and a timestamp on others."""
    return sorted(sorted((name, str(value)[:19]) for name, value in row.items()) for row in rows)


def test_the_example_builds_the_same_edw_as_on_duckdb(sqlserver, tmp_path):
    here, reference = example(tmp_path / "a", dbt_output(sqlserver)), example(tmp_path / "b")
    for sandbox in (here, reference, here):
        succeeds(sandbox)
    for name in EDW:
        rows = here.table(f"edw.edw_{name}", ADDED)
        assert rows
        assert as_text(rows) == as_text(reference.table(f"edw.edw_{name}", ADDED))
    assert here.rows("select count(*) from ctl.run_history where status = 'succeeded'") == [(2,)]


def test_a_watermark_copy_keeps_look_alike_keys_apart_through_to_the_edw(sqlserver, tmp_path):
    sandbox = DbtSandbox(tmp_path / "shop", dbt_output(sqlserver)).only_own_models()
    sqlserver.execute(
        "create table Item (Code nvarchar(900), Price numeric(18,2), Changed datetime)"
    )
    sandbox.configure("connections", {"name": "erp", "url": sqlserver.url})
    row = {"connection": "erp", "table": "dbo.Item", "key": "Code", "watermark_column": "Changed"}
    sandbox.configure("tables", {"name": "item"} | row, {"name": "past", "history": "yes"} | row)

    def insert(*codes):
        values = ", ".join(f"(N'{code}', 1.25, '2020-01-01 10:00:00.003')" for code in codes)
        sqlserver.execute(f"insert into Item values {values}")

    insert("a", "A", "a ")
    assert sandbox.load("item").rows_written == sandbox.load("past").rows_written == 3
    sandbox.generate()
    succeeds(sandbox)
    # The last is too long for an index, so its column widens.
    insert("東京", long := "k" * 800)
    sqlserver.execute("update Item set Price = 2.5 where Code + '.' = 'a .'")
    succeeds(sandbox)
    expected = dict.fromkeys(["a", "A", "東京", long], Decimal("1.25")) | {"a ": Decimal("2.5")}
    for table in ("det.det_item", "edw.edw_item", "edw.edw_past where _valid_to is null"):
        assert sorted(sandbox.rows(f"select code, price from {table}")) == sorted(expected.items())
    assert sandbox.rows("select code from edw.edw_past where _valid_to is not null") == [("a ",)]
