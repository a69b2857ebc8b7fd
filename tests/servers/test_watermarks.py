"""The rows that the usual watermark recipe skips, on real servers."""

import datetime as dt
import time
from decimal import Decimal

import pytest

from tests.servers.copying import Copy, once


def test_ties_nulls_and_a_stamp_from_the_future(each_driver, sandbox):
    copy = Copy(each_driver, sandbox).create().configure()
    copy.insert("(1, 'a', '2020-01-01 10:00:00')")
    copy.load()
    copy.insert("(2, 'b', '2020-01-01 10:00:00')")
    assert [copy.load().rows_written for _ in range(3)] == [1, 0, 0]
    copy.insert("(3, 'c', null), (4, 'd', '2999-01-01 00:00:00')")
    assert copy.load().rows_written == 2
    copy.insert("(5, 'e', '2020-01-01 10:00:01')")
    assert copy.load().rows_written == 1
    assert copy.staged() == [1, 2, 3, 4, 5]


def test_an_idle_run_fetches_nothing_and_touches_nothing(from_servers):
    copy = from_servers.create().configure(deletes="flag")
    copy.insert("(1, 'a', '2020-01-01 10:00'), (2, 'b', null)")
    copy.load()
    before = copy.staged("_row_id, _loaded_at")
    assert copy.load().rows_read == 0
    assert copy.staged("_row_id, _loaded_at") == before


@pytest.mark.parametrize("mark", ["changed", "id"])
def test_a_late_commit_within_the_look_back(from_servers, mark):
    copy = from_servers.create().configure(watermark_column=mark)
    with copy.source.connect() as slow, slow.transaction():
        slow.execute("insert into t values (50001, 'a', '2020-01-01 10:00')")
        copy.insert("(50002, 'b', '2020-01-01 10:01')")
        copy.load()
        assert copy.staged() == [50002]
    copy.load()
    assert copy.staged() == [50001, 50002]


@pytest.mark.parametrize("mark, lookback", [("changed", "0s"), ("id", "0")])
@pytest.mark.parametrize("login", ["owner", "reader"])
def test_a_commit_however_late(from_postgres, mark, lookback, login):
    """With no look-back, only knowing of the open transaction can save its row."""
    writer = from_postgres.create().source
    copy = Copy(writer.reader() if login == "reader" else writer, from_postgres.sandbox)
    copy.configure(watermark_column=mark, lookback=lookback)
    writer.execute("insert into t values (1, 'a', now())")
    copy.load()
    with writer.connect() as slow, slow.transaction():
        slow.execute("insert into t values (2, 'late', now())")
        for id in (30_000, 60_000):
            writer.execute(f"insert into t values ({id}, 'b', now())")
            copy.load()
    copy.load()
    assert copy.staged() == [1, 2, 30_000, 60_000]
    writer.execute("insert into t values (70000, 'c', now())")
    assert copy.load().rows_read <= 2


def test_a_commit_however_late_on_mariadb(mariadb, sandbox):
    copy = Copy(mariadb, sandbox).create().configure(lookback="0s")
    with mariadb.connect() as slow, slow.transaction():
        slow.execute("insert into t values (1, 'late', now(6))")
        time.sleep(0.11)  # InnoDB keeps its list of transactions for a tenth of a second
        copy.insert("(2, 'b', now(6))")
        copy.load()
    copy.load()
    assert copy.staged() == [1, 2]


def test_rows_that_change_during_a_read_hide_no_other(from_postgres):
    copy = from_postgres.create().configure(lookback="0s")
    copy.source.execute("insert into t select n, 'old', now() from generate_series(1, 70000) n")
    update = "update t set name = 'new', changed = now() where id in (1, 70000)"
    copy.load(on_rows=once(lambda: copy.source.execute(update)))
    assert copy.sandbox.rows("select count(distinct id), count(*) from stg.t") == [(70000, 70000)]
    copy.load()
    assert copy.staged(where="name = 'new'") == [1, 70000]


def before_rows_are_read(monkeypatch, source, statement):
    """Commits the statement after a load has taken its bearings, and before it reads."""
    with source.connect() as database:
        engine = type(database)
    read, act = engine.read, once(lambda: source.execute(statement))
    monkeypatch.setattr(engine, "read", lambda *given: (act(*given), read(*given))[1])


def test_a_row_that_came_during_a_load_and_then_went_is_flagged(from_postgres, monkeypatch):
    copy = from_postgres.create().configure(deletes="flag")
    copy.insert("(1, 'a', '2020-01-01 10:00')")
    before_rows_are_read(
        monkeypatch, copy.source, "insert into t values (2, 'b', '2020-01-01 10:01')"
    )
    copy.load()
    copy.source.execute("delete from t where id = 2")
    copy.load()
    assert copy.staged(where="_deleted_at is null") == [1]


def test_a_text_mark_takes_rows_on_either_side_of_it(from_servers):
    copy = from_servers.create("name varchar(9), n int").configure(watermark_column="name")
    for row in ("('m', 1)", "('m', 1)", "('M', 2)", "('z', 3)", "('a', 4)", "('Z ', 5)"):
        copy.insert(row)
        assert copy.load().rows_written == 1
    assert copy.staged("n") == [1, 1, 2, 3, 4, 5]


def test_a_low_text_mark_that_commits_during_a_load(from_postgres, monkeypatch):
    copy = from_postgres.create("name text primary key").configure(watermark_column="name")
    copy.insert("('m')")
    copy.load()
    copy.insert("('n')")
    with copy.source.connect() as database:
        engine = type(database)
    activity, act = engine.activity, once(lambda: copy.insert("('a')"))
    monkeypatch.setattr(engine, "activity", lambda *given: (act(*given), activity(*given))[1])
    copy.load()
    copy.load()
    assert copy.staged("name") == ["a", "m", "n"]


@pytest.mark.parametrize(
    "type, first, second",
    [
        ("date", "'2020-01-01'", "'2020-01-02'"),
        ("numeric", "20000.5", "20000.75"),
        ("numeric(9,2)", "20000.5", "20000.75"),
        ("real", "20000.1", "20000.2"),
        ("bigint", "9007199254740992", "9007199254740993"),
    ],
)
def test_other_kinds_of_mark(from_postgres, type, first, second):
    copy = from_postgres.create(f"id int, changed {type}").configure(
        lookback="0d" if type == "date" else "0"
    )
    for id, mark in enumerate([first, first, second, second]):
        copy.insert(f"({id}, {mark})")
        assert copy.load().rows_written == 1
    assert copy.staged() == [0, 1, 2, 3]


def test_zones_of_the_process_and_the_sessions_change_nothing(to_warehouses, monkeypatch):
    copy = to_warehouses.create("id int primary key, plain timestamp, zoned timestamptz")
    row = {"connection": "shop", "table": "t", "lookback": "0s"}
    copy.configure().sandbox.configure(
        "tables", *({"name": name, "watermark_column": name} | row for name in ("plain", "zoned"))
    )
    steps = [
        ("America/Los_Angeles", "(1, '2020-03-08 02:30', '2020-01-01 08:00+02:00')"),
        ("Asia/Tokyo", "(2, '2020-03-08 02:31', '2020-01-01 07:00+00:00')"),
        ("America/Los_Angeles", "(3, '2020-03-08 02:32', '2020-01-01 07:01+00:00')"),
    ]
    try:
        for zone, values in steps:
            monkeypatch.setenv("TZ", zone)
            monkeypatch.setenv("PGTZ", zone)
            time.tzset()
            copy.insert(values)
            assert [copy.sandbox.load(name).rows_written for name in ("plain", "zoned")] == [1, 1]
    finally:
        monkeypatch.undo()
        time.tzset()
    for table in ("plain", "zoned"):
        rows = copy.sandbox.rows(f"select plain from stg.{table} order by zoned")
        assert rows == [(dt.datetime(2020, 3, 8, 2, minute),) for minute in (30, 31, 32)]
        assert copy.sandbox.rows(
            f"select id from stg.{table} where zoned = '2020-01-01 06:00:00+00:00'"
        ) == [(1,)]


def test_a_mariadb_timestamp_as_the_mark(mariadb, sandbox):
    copy = Copy(mariadb, sandbox).create("id int, changed timestamp(6) null").configure()
    for id, mark in enumerate(
        ["'2020-01-01 10:00'", "'2020-01-01 10:00'", "'2037-01-01'", "now()"]
    ):
        copy.insert(f"({id}, {mark})")
        assert copy.load().rows_written == 1
    assert copy.load().rows_read == 0


def test_tables_of_one_name_in_two_schemas_have_separate_marks(from_postgres):
    copy = from_postgres.configure()
    for schema, day in (("sales", "2020-09-01"), ("hr", "2020-01-01")):
        copy.source.execute(f"create schema {schema}")
        copy.create(table=f'{schema}."Item"')
        copy.source.execute(f"insert into {schema}.\"Item\" values (1, 'a', '{day}')")
    row = {"connection": "shop", "watermark_column": "changed"}
    copy.sandbox.configure(
        "tables", *({"name": s, "table": f"{s}.Item"} | row for s in ("sales", "hr"))
    )
    assert [copy.sandbox.load(name).rows_written for name in ("sales", "hr")] == [1, 1]
    copy.source.execute("insert into hr.\"Item\" values (2, 'b', '2020-02-01')")
    assert [copy.sandbox.load(name).rows_written for name in ("sales", "hr")] == [0, 1]


def test_types_come_from_the_catalogue_and_not_from_the_first_rows(from_servers):
    copy = from_servers.create("id int primary key, price decimal(18,6)").configure(
        watermark_column="id"
    )
    copy.insert(", ".join(f"({id}, {id})" for id in range(1, 1001)))
    copy.load()
    copy.insert("(1001, 0.004567)")
    assert copy.load().schema_changes == []
    assert copy.staged("price", "id = 1001") == [Decimal("0.004567")]
