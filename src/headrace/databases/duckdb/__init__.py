"""DuckDB, as a source and as the embedded warehouse."""

from headrace.connections.address import Address
from headrace.databases.duckdb.database import DuckDb
from headrace.databases.duckdb.warehouse import DuckDbWarehouse


def connect(address: Address) -> DuckDb:
    return DuckDb(address)


def connect_warehouse(address: Address) -> DuckDbWarehouse:
    return DuckDbWarehouse(address)
