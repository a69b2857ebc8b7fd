"""verify finds every difference between a source and staging, and --repair mends it."""

import json

import pytest

import headrace
from tests.servers.copying import Copy

ROWS = "(1, 'a', '2020-01-01'), (2, 'b', '2020-02-01'), (3, null, '2020-03-01'), (4, 'd', null)"


def verify(copy, **options):
    (found,) = headrace.verify(project=copy.sandbox.root, **options)
    assert found.error is None
    return found


def ids(found):
    return [
        [key["id"] for key in rows.keys] for rows in (found.missing, found.extra, found.changed)
    ]


def drift(copy):
    """Changes that no watermark shows."""
    copy.insert("(0, 'late', '2019-01-01')")
    copy.source.execute("delete from t where id = 2", "update t set name = 'A' where id = 1")


@pytest.mark.parametrize("deletes", ["ignore", "flag"])
def test_differences_are_named_and_repaired(to_warehouses, deletes):
    copy = to_warehouses.create().configure(deletes=deletes)
    copy.insert(ROWS)
    copy.load()
    assert (verify(copy).rows, verify(copy).differences) == (4, 0)
    drift(copy)
    versions, marks = copy.staged("id, _row_id"), copy.marks()

    found = verify(copy)
    assert (ids(found), found.changed_columns, found.ok) == ([[0], [2], [1]], ["name"], False)
    assert copy.staged("id, _row_id") == versions
    assert copy.sandbox.rows("select count(*) from ctl.loads") == [(1,)]

    assert verify(copy, repair=True).ok
    assert verify(copy).differences == 0
    assert copy.staged() == ([0, 1, 2, 3, 4] if deletes == "flag" else [0, 1, 3, 4])
    assert (copy.staged("id, _row_id", "id > 2"), copy.marks()) == (versions[2:], marks)
    # Incremental models follow these.
    removed = copy.sandbox.rows("select row_id from ctl.removals order by 1")
    assert removed == [(row_id,) for _, row_id in versions[:2]]


def test_a_flagged_row_that_is_back_is_missing(from_postgres):
    copy = from_postgres.create().configure(deletes="flag")
    copy.insert(ROWS)
    copy.load()
    copy.source.execute("delete from t where id = 1")
    copy.load()
    copy.insert("(1, 'a', '2020-01-01')")
    assert ids(verify(copy, repair=True)) == [[1], [], []]
    assert copy.staged(where="_deleted_at is null") == [1, 2, 3, 4]


def test_identical_rows_without_a_key_are_counted(to_warehouses):
    copy = to_warehouses.create("id int, doc json, changed int").configure()
    copy.insert("(1, '[1.10]', 1), (1, '[1.10]', 1), (2, null, 2)")
    copy.load()
    copy.insert("(2, null, 2)")
    copy.source.execute("delete from t where ctid = '(0,1)'")
    found = verify(copy, repair=True)
    assert found.extra.keys == [{"id": 1, "doc": "[1.10]", "changed": 1}]
    assert ids(found) == [[2], [1], []]
    copy.load()
    assert copy.staged() == [1, 2, 2]


def test_masks_and_where_hold(from_postgres):
    copy = from_postgres.create("id text primary key, pin text, card text, changed int")
    copy.configure(where="changed < 9").sandbox.configure(
        "columns",
        *(
            {"load": "t", "column": c, "mask": m}
            for c, m in [("id", "hash"), ("pin", "redact"), ("card", "drop")]
        ),
    )
    copy.insert("('ann', 'secret', 'secret', 1), ('bob', 'secret', 'secret', 9)")
    copy.load()
    assert verify(copy).differences == 0
    copy.insert("('secret', 'secret', 'secret', 2)")
    result = copy.sandbox.cli("verify", "--repair")
    assert result.exit_code == 0 and "1 missing from staging" in result.output
    assert "secret" not in f"{result.output}{copy.sandbox.rows('select * from stg.t')}"


@pytest.mark.parametrize("key", ["primary key", ""])
def test_rows_before_start_after_count_only_once_backfilled(from_postgres, key):
    copy = from_postgres.create(f"id int {key}").configure(watermark_column="id")
    copy.sandbox.configure("watermarks", {"load": "t", "start_after": "5"})
    copy.insert("(1), (2), (3), (6), (7)")
    copy.load()
    copy.load(backfill=("2", "3"))
    assert verify(copy).differences == 0
    copy.source.execute("delete from t where id in (3, 7)", "insert into t values (8)")
    assert ids(verify(copy, repair=True)) == [[8], [3, 7], []]
    assert copy.staged() == [2, 6, 8]


def test_rows_loaded_under_other_parameters_are_left_alone(from_postgres):
    copy = from_postgres.create().configure(where="name = @{pipeline().parameters.name}")
    copy.insert(ROWS)
    for name in "ab":
        headrace.load(project=copy.sandbox.root, parameters={"name": name})
    copy.insert("(0, 'a', '2019-01-01')")
    assert ids(verify(copy, repair=True, parameters={"name": "a"})) == [[0], [], []]
    assert copy.staged() == [0, 1, 2]


def test_each_of_many_servers_is_compared_with_its_own_rows(postgres, mariadb, sandbox):
    north, south = (Copy(source, sandbox).create() for source in (postgres, mariadb))
    north.configure(connection="crm_*")
    sandbox.configure(
        "connections", {"name": "crm_n", "url": postgres.url}, {"name": "crm_s", "url": mariadb.url}
    )
    north.insert(ROWS)
    south.insert(ROWS)
    north.load()
    drift(south)
    found = headrace.verify(project=sandbox.root, repair=True)
    assert [(one.connection, ids(one)) for one in found] == [
        ("crm_n", [[], [], []]),
        ("crm_s", [[0], [2], [1]]),
    ]
    assert north.staged(where="_source = 'crm_n'") == [1, 2, 3, 4]


def test_a_change_of_schema_is_compared_but_made_only_by_a_repair(to_warehouses):
    copy = to_warehouses.create("id int primary key, n int, changed int").configure()
    copy.insert("(1, 3, 1), (2, 3, 1), (3, 3, 1)")
    copy.load()
    copy.source.execute(
        "alter table t alter n type numeric(5,1), add c text",
        "update t set n = 2.6 where id = 1; update t set c = 'new' where id = 2",
    )
    found = verify(copy)
    assert (ids(found), found.changed_columns) == ([[], [], [1, 2]], ["n", "c"])
    assert len(copy.sandbox.rows("select * from ctl.staged_columns")) == 3
    verify(copy, repair=True)
    assert (verify(copy).differences, copy.staged(where="n < 3 or c = 'new'")) == (0, [1, 2])


def test_the_command_lists_keys_and_its_status_says_whether_any_remain(sqlite_file, sandbox):
    copy = Copy(sqlite_file, sandbox).create().configure()
    unloaded = sandbox.cli("verify")
    assert unloaded.exit_code == 1 and "headrace load -s t" in unloaded.output
    copy.insert(ROWS)
    copy.load()
    assert sandbox.cli("verify").exit_code == 0
    copy.insert("(1001, 'e', '2021-01-01'), (1002, 'e', '2021-01-01'), (1003, 'e', '2019-01-01')")
    result = sandbox.cli("verify", "--limit", 2)
    assert result.exit_code == 1
    assert "3 missing from staging, the first 2\nid\n1001\n1002\n" in result.output
    assert "the next load brings 2 of these" in result.output
    assert json.loads(sandbox.cli("verify", "--json").stdout)[0]["missing"]["count"] == 3
    assert sandbox.cli("verify", "-s", "nothing").exit_code == 2


def test_a_procedure_is_not_called(from_postgres):
    copy = from_postgres.configure(table="", watermark_column="", procedure="take_queue")
    assert "procedure" in verify(copy).skipped


def test_each_repeat_of_a_load_is_compared_under_its_own_item(from_postgres):
    copy = from_postgres.create().configure(
        name="t_@{item().id}",
        for_each="ids",
        where="id = @{item().id}",
        watermark_column="",
        stage=1,
    )
    ids_step = {"name": "ids", "kind": "lookup", "connection": "shop", "call": "select id from t"}
    copy.sandbox.configure("steps", ids_step)
    copy.insert("(1, 'a', null), (2, 'b', null)")
    headrace.load(project=copy.sandbox.root)
    copy.source.execute("update t set name = 'B' where id = 2")
    found = headrace.verify(project=copy.sandbox.root)
    assert sorted((one.load, one.ok) for one in found) == [("t_1", True), ("t_2", False)]
