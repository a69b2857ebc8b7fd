"""An error that several loads meet is given once, with their names."""

import pytest

import headrace
from tests.fixtures.runs import table


def test_a_wrong_password_is_said_once(sandbox, postgres):
    sandbox.configure("connections", {"name": "shop", "url": postgres.url})
    postgres.execute(*(f"create table {name} (id int primary key)" for name in "abc"))
    sandbox.configure("tables", *map(table, "abc"))
    headrace.load(project=sandbox.root)
    sandbox.write(".env", "WRONG=not-the-one\n")
    url = postgres.url.replace("TEST_SERVER_PASSWORD", "WRONG")
    sandbox.configure("connections", {"name": "shop", "url": url})

    said = [sandbox.cli(*command).stdout for command in (["load"], ["status"], ["verify"])]
    said.append(sandbox.cli("check", "--no-lint").stdout)
    with pytest.raises(headrace.HeadraceError) as raised:
        headrace.load(project=sandbox.root)
    for text in [*said, str(raised.value)]:
        (line,) = [line for line in text.splitlines() if "password authentication" in line]
        assert line.startswith("a, b, c")
