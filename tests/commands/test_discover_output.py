"""What `discover` prints can be pasted into the project's own config table."""

import pytest

import headrace
from tests.fixtures.runs import SHOP, statuses


def test_rows_fit_the_headers_that_init_writes(dbt_sandbox):
    dbt_sandbox.sqlite("create table a (id int primary key)")
    dbt_sandbox.write("in/orders.csv", "id\n1\n")
    dbt_sandbox.configure("connections", SHOP, {"name": "in", "url": "in"})
    for connection, table in (("shop", "tables"), ("in", "files")):
        file = dbt_sandbox.root / "config_tables" / f"{table}.csv"
        header, row = dbt_sandbox.cli("discover", connection).stdout.splitlines()
        assert file.read_text() == f"{header}\n"
        file.write_text(f"{header}\n{row}\n")
    planned = headrace.check(lint=False, project=dbt_sandbox.root).planned
    assert [each.name for each in planned] == ["a", "orders"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rows_take_the_order_and_separator_of_the_table(shop, encoding):
    own = "Our loads\r\nTable;Tags;;Name;Key;Connection\r\na;;;a;;shop\r\n"
    shop.write("config_tables/tables.csv", own.encode(encoding))
    printed = shop.cli("discover", "shop")
    assert printed.stdout.splitlines()[1] == "b;;;b;id;shop"
    assert "lacks" not in printed.stderr
    shop.write("config_tables/tables.csv", (own + printed.stdout).encode(encoding))
    assert sorted(statuses(headrace.load(project=shop.root))) == ["a", "b", "c"]


def test_a_column_that_the_table_lacks_is_named(shop):
    shop.write("config_tables/tables.csv", "name,connection,table\n")
    printed = shop.cli("discover", "shop")
    assert printed.stdout.startswith("name,connection,table,key\na,shop,a,id\n")
    assert "tables.csv lacks key. Add ',key' to the end of its header." in printed.stderr
