import os
from pathlib import Path

import pytest

import headrace  # noqa: F401 - switches telemetry off before anything imports Prefect or dbt

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in [name for name in os.environ if name.startswith(("HEADRACE_DB_", "PREFECT_API"))]:
    del os.environ[name]
os.environ.pop("HEADRACE_TARGET", None)

pytest.register_assert_rewrite("tests.fixtures")
pytest_plugins = [
    f"tests.fixtures.{path.stem}"
    for path in sorted((Path(__file__).parent / "fixtures").glob("[a-z]*.py"))
]


@pytest.fixture(scope="session")
def shared_data():
    """Public test files, which are kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test files are not in ../shared/data")
    return folder
