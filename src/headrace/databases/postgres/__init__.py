"""PostgreSQL, through psycopg."""

from headrace.connections.address import Address
from headrace.errors import needs_extra

with needs_extra("postgres", "PostgreSQL"):
    from headrace.databases.postgres.source import Postgres
    from headrace.databases.postgres.warehouse import PostgresWarehouse


def connect(address: Address) -> Postgres:
    return Postgres(address)


def connect_warehouse(address: Address) -> PostgresWarehouse:
    return PostgresWarehouse(address)
