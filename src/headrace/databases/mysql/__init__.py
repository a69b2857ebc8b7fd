"""MySQL and MariaDB as sources, through PyMySQL."""

from headrace.connections.address import Address
from headrace.errors import needs_extra

with needs_extra("mysql", "MySQL or MariaDB"):
    from headrace.databases.mysql.source import MySql


def connect(address: Address) -> MySql:
    return MySql(address)
