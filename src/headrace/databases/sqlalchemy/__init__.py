"""Any other source that SQLAlchemy has a dialect for."""

from headrace.connections.address import Address
from headrace.errors import needs_extra

with needs_extra("sqlalchemy", "This kind of database"):
    from headrace.databases.sqlalchemy.source import SqlAlchemy


def connect(address: Address) -> SqlAlchemy:
    return SqlAlchemy(address)
