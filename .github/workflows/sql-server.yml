name: SQL Server

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        options: ["", "&driver=ODBC Driver 18 for SQL Server"]
    env:
      # For a container that lives as long as the job, and listens only on loopback.
      MSSQL_SA_PASSWORD: Test-${{ github.run_id }}
      HEADRACE_TEST_MSSQL: mssql://sa:Test-${{ github.run_id }}@127.0.0.1:1433/master?TrustServerCertificate=yes${{ matrix.options }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Microsoft's ODBC driver
        if: matrix.options != ''
        run: |
          curl -fsSLO https://packages.microsoft.com/config/ubuntu/24.04/packages-microsoft-prod.deb
          sudo dpkg -i packages-microsoft-prod.deb
          sudo apt-get update
          sudo ACCEPT_EULA=Y apt-get install -y msodbcsql18
      - run: pip install -e ".[test]"
      - run: docker compose up --wait
      - run: pytest -k sqlserver -n 2
