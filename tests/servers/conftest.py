import pytest

from tests.servers.copying import Copy


@pytest.fixture
def from_postgres(postgres, sandbox):
    return Copy(postgres, sandbox)


@pytest.fixture(params=["postgres", "mariadb"])
def from_servers(request, sandbox):
    return Copy(request.getfixturevalue(request.param), sandbox)


@pytest.fixture
def to_warehouses(postgres, each_warehouse):
    return Copy(postgres, each_warehouse)
