# Microsoft's SQL Server on loopback, for the tests: see docs/sql-server.md.
# Starting it accepts Microsoft's licence for the Developer edition.
services:
  sqlserver:
    image: mcr.microsoft.com/mssql/server:2022-latest
    environment:
      ACCEPT_EULA: "Y"
      MSSQL_SA_PASSWORD: ${MSSQL_SA_PASSWORD:?Set it to 8 or more characters, with a capital and a digit}
    ports:
      - 127.0.0.1:1433:1433
    healthcheck:
      test: SQLCMDPASSWORD="$$MSSQL_SA_PASSWORD" /opt/mssql-tools18/bin/sqlcmd -C -S localhost -U sa -b -Q "select 1"
      interval: 3s
      retries: 40
