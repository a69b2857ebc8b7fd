"""What `check` says about the models."""

import subprocess
import sys

MODEL = "dbt_project/models/untidy.sql"


def test_findings_of_style_come_with_a_command_that_mends_them(dbt_sandbox):
    dbt_sandbox.only_own_models().write(MODEL, "SELECT 1 as one\n")
    ended = dbt_sandbox.cli("check")
    assert ended.exit_code == 1 and "--no-lint" in ended.stdout
    command = ended.stdout.splitlines()[-1].rpartition(": ")[2]
    assert command == f"sqlfluff fix {MODEL}"
    subprocess.run([sys.executable, "-m", *command.split()], cwd=dbt_sandbox.root, check=True)
    assert dbt_sandbox.cli("check").exit_code == 0


def test_sql_that_does_not_parse_is_not_called_style(dbt_sandbox):
    dbt_sandbox.only_own_models().write(MODEL, "select (1\n")
    ended = dbt_sandbox.cli("check")
    assert ended.exit_code == 1 and "(PRS)" in ended.stdout and "sqlfluff fix" not in ended.stdout
