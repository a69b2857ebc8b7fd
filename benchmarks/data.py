"""Generates the workloads' input, the same every time."""

import json
from pathlib import Path

import duckdb
import psycopg
import xlsxwriter

COLUMNS = """
    id bigint primary key, customer_id integer, status text, country text, sku text, note text,
    quantity integer, amount numeric(12,2), discount numeric(5,3), is_gift boolean,
    ordered_on date, updated_at timestamp
"""


def orders(rows: int, first: int = 1) -> str:
    """DuckDB SQL for twelve mixed columns. A row was last changed every 30 seconds."""
    return f"""
        select
            i as id,
            (hash(i, 1) % 100000)::integer as customer_id,
            ['new', 'paid', 'shipped', 'returned'][1 + (hash(i, 2) % 4)::integer] as status,
            ['GB', 'DE', 'JP', 'US', 'BR'][1 + (hash(i, 3) % 5)::integer] as country,
            'SKU-' || (hash(i, 4) % 50000) as sku,
            case when i % 7 > 0 then 'order note, ' || md5(i::text)[:4 + i % 20] end as note,
            1 + (hash(i, 5) % 20)::integer as quantity,
            ((hash(i, 6) % 1000000) / 100)::decimal(12,2) as amount,
            ((hash(i, 7) % 500) / 1000)::decimal(5,3) as discount,
            hash(i, 8) % 10 = 0 as is_gift,
            date '2020-01-01' + (hash(i, 9) % 1500)::integer as ordered_on,
            timestamp '2001-01-01' + to_seconds(i * 30) as updated_at
        from range({first}, {first + rows}) r(i)
    """


def write_csv(file: Path, rows: int, first: int = 1) -> None:
    duckdb.sql(orders(rows, first)).write_csv(str(file))


def write_xlsx(file: Path, rows: int) -> None:
    relation = duckdb.sql(orders(rows))
    options = {"default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with xlsxwriter.Workbook(file, options) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, relation.columns)
        for number, row in enumerate(relation.fetchall(), 1):
            sheet.write_row(number, 0, row)


def write_json(file: Path, rows: int, as_lines: bool) -> None:
    """Each record has a nested object and none to four lines."""
    relation = duckdb.connect().execute(orders(rows))
    with file.open("w") as out:
        out.write("" if as_lines else '{"orders": [')
        while chunk := relation.fetchmany(10_000):
            for id_, customer, status, country, sku, note, quantity, amount, *_, stamp in chunk:
                record = {
                    "id": id_,
                    "status": status,
                    "note": note,
                    "quantity": quantity,
                    "amount": float(amount),
                    "updated_at": stamp.isoformat(),
                    "customer": {"id": customer, "country": country},
                    "lines": [{"sku": f"{sku}-{n}", "quantity": n + 1} for n in range(id_ % 5)],
                }
                out.write(("" if as_lines or id_ == 1 else ",") + json.dumps(record) + "\n")
        out.write("" if as_lines else "]}")


def fill_table(url: str, table: str, rows: int, scratch: Path) -> None:
    write_csv(scratch, rows)
    with psycopg.connect(url, autocommit=True) as connection, scratch.open("rb") as file:
        connection.execute(f"create table {table} ({COLUMNS})")
        with connection.cursor().copy(f"copy {table} from stdin (format csv, header)") as copy:
            while block := file.read(2**20):
                copy.write(block)
        connection.execute(f"create index on {table} (updated_at)")
        connection.execute(f"vacuum analyze {table}")
    scratch.unlink()
