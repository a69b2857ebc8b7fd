"""The floor for CSV with Headrace's checks: a hash of each file, and every value proved exact.

Unlike Headrace, it is told the dialect and the types, and takes all the files or none.
"""

import hashlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import duckdb

task = SimpleNamespace(**json.loads(sys.argv[1]))
files = sorted(Path(task.source).iterdir())

WHOLE = r"0|-?[1-9]\d{0,17}"
TYPES = {
    "id": ("bigint", WHOLE),
    "customer_id": ("bigint", WHOLE),
    "status": ("text", None),
    "country": ("text", None),
    "sku": ("text", None),
    "note": ("text", None),
    "quantity": ("bigint", WHOLE),
    "amount": ("numeric(18,2)", rf"({WHOLE})(\.\d{{1,2}})?"),
    "discount": ("numeric(18,3)", rf"({WHOLE})(\.\d{{1,3}})?"),
    "is_gift": ("boolean", "true|false"),
    "ordered_on": ("date", r"\d{4}-\d\d-\d\d"),
    "updated_at": ("timestamp", r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"),
}
EXACT = " and ".join(
    f"coalesce(regexp_full_match({name}, '{pattern}'), true)"
    for name, (_, pattern) in TYPES.items()
    if pattern
)
TEXT = (
    f"read_csv('{task.source}/*.csv', auto_detect = false, header = true, filename = true, "
    f"columns = {dict.fromkeys(TYPES, 'varchar')}) "
    f"where case when {EXACT} then true else error('inexact value') end"
)


def hashes():
    for file in files:
        with file.open("rb") as content:
            hashlib.file_digest(content, "sha256")


def into_duckdb():
    casts = ", ".join(f"{name}::{type_} as {name}" for name, (type_, _) in TYPES.items())
    with duckdb.connect(f"{task.folder}/data/warehouse.duckdb") as warehouse:
        warehouse.execute(
            f"create schema stg; create table stg.orders as select {casts}, 1::bigint as _load_id, "
            f"now() as _loaded_at, filename as _source, id as _row_id from {TEXT}"
        )


def into_postgres():
    import psycopg

    checked = pool.submit(duckdb.connect().execute, f"select count(*) from {TEXT}")
    columns = ", ".join(f"{name} {type_}" for name, (type_, _) in TYPES.items())
    with psycopg.connect(task.warehouse) as warehouse:
        warehouse.execute(
            f"create schema stg; create table stg.orders ({columns}, _load_id bigint default 1, "
            f"_loaded_at timestamptz default now(), _source text default '{files[0].name}', "
            "_row_id bigserial)"
        )
        statement = f"copy stg.orders ({', '.join(TYPES)}) from stdin (format csv, header)"
        with warehouse.cursor().copy(statement) as copy, files[0].open("rb") as file:
            while block := file.read(2**20):
                copy.write(block)
        warehouse.execute("create index on stg.orders (_row_id)")
        checked.result()


with ThreadPoolExecutor() as pool:
    hashed = pool.submit(hashes)
    into_postgres() if task.warehouse else into_duckdb()
    hashed.result()
