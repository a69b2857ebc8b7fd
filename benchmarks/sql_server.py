"""Headrace's write to the server in HEADRACE_TEST_MSSQL, beside pandas.to_sql on the same driver.

Run it as ``python -m benchmarks.sql_server``.
"""

import time
from statistics import median

import click
import duckdb
import sqlalchemy

from headrace.databases import connect_warehouse
from headrace.sql import Name, Sql
from headrace.values.arrow import conform
from tests.fixtures.sqlserver import fresh_database

ROWS = """select range as id, 'customer ' || range as name, (range / 100)::decimal(18,2) as amount,
    timestamp '2024-01-01' + to_seconds(range) as changed, range / 3 as score, range % 2 = 0 as paid
from range(?)"""


def with_headrace(warehouse, rows):
    """As a load does: into a work table, and from there in one transaction."""
    stream = conform(rows.to_reader())
    with warehouse.work_table("work", stream.columns) as work:
        warehouse.write(work, stream)
        with warehouse.transaction():
            warehouse.execute(Sql("insert into target select * from ", work))


def with_pandas(warehouse, rows):
    login = warehouse.login
    dialect = "pyodbc" if login.odbc_driver else "mssqlpython"
    url = sqlalchemy.URL.create(f"mssql+{dialect}", query={"odbc_connect": login.connection_string})
    engine = sqlalchemy.create_engine(url)
    rows.to_pandas().to_sql("target", engine, schema="dbo", if_exists="append", index=False)
    engine.dispose()


CONTESTANTS = {"Headrace": with_headrace, "to_sql": with_pandas}


@click.command()
@click.option("--rows", "count", default=100_000)
@click.option("--repeat", default=3)
def main(count, repeat):
    rows = duckdb.execute(ROWS, [count]).to_arrow_table()
    seconds = {name: [] for name in CONTESTANTS}
    with fresh_database() as database, connect_warehouse(database.address) as warehouse:
        warehouse.create_table(Name("target"), conform(rows.to_reader()).columns)
        for name, write in [*CONTESTANTS.items()] * repeat:
            started = time.perf_counter()
            write(warehouse, rows)
            seconds[name].append(time.perf_counter() - started)
            assert warehouse.fetch("select count(distinct id) from target") == [(count,)]
            warehouse.execute("truncate table target")
    for name, times in seconds.items():
        click.echo(f"{name}: {count / median(times):,.0f} rows a second")


if __name__ == "__main__":
    main()
