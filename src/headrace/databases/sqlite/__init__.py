"""SQLite, as a source."""

from headrace.connections.address import Address
from headrace.databases.sqlite.database import Sqlite


def connect(address: Address) -> Sqlite:
    return Sqlite(address)
