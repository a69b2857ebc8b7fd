"""Any source that has an ODBC driver, through pyodbc."""

from headrace.connections.address import Address
from headrace.errors import needs_extra

with needs_extra("odbc", "ODBC"):
    from headrace.databases.odbc.source import Odbc


def connect(address: Address) -> Odbc:
    return Odbc(address)
