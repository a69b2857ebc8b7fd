"""SQL Server and Azure SQL, as sources and as warehouses; Synapse and Fabric as sources."""

from headrace.connections.address import Address
from headrace.databases.sqlserver.source import SqlServer
from headrace.databases.sqlserver.warehouse import SqlServerWarehouse


def connect(address: Address) -> SqlServer:
    return SqlServer(address)


def connect_warehouse(address: Address) -> SqlServerWarehouse:
    return SqlServerWarehouse(address)
