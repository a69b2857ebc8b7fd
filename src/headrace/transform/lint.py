"""Lints a project's models with sqlfluff, leaving no file behind."""

from pathlib import Path
from tempfile import TemporaryDirectory

from headrace.connections.project import Project
from headrace.connections.redaction import redact
from headrace.transform.invocation import dbt_surroundings
from headrace.transform.layout import Layout, relative_path
from headrace.transform.stamps import is_edited

_DIALECTS = {"duckdb": "duckdb", "postgresql": "postgres", "mssql": "tsql"}


def lint_models(project: Project) -> list[str]:
    """Each problem as ``file:line: what``. Call it with no connection open to a DuckDB warehouse.

    Style counts only where the dbt project has a .sqlfluff. Models that are still as `generate`
    wrote them are passed over.
    """
    layout = Layout(project.profile.dbt_folder)
    models = [p for p in layout.files("model-paths") if p.suffix == ".sql" and is_edited(p)]
    if not models:
        return []
    with TemporaryDirectory() as scratch:
        variables = {"DBT_TARGET_PATH": scratch, "DBT_LOG_PATH": scratch}
        if project.warehouse.scheme == "duckdb" and not Path(project.warehouse.path).exists():
            # Compiling would create the warehouse, so it gets an empty one elsewhere.
            Path(scratch, "data").mkdir()
            variables["HEADRACE_PROJECT"] = scratch
        with dbt_surroundings(project, variables):
            return list(dict.fromkeys(map(redact, _lint(project, models))))


def _lint(project: Project, models: list[Path]) -> list[str]:
    from sqlfluff.core import FluffConfig, Linter, SQLBaseError
    from sqlfluff.core.errors import SQLFluffUserError
    from sqlfluff_templater_dbt.templater import DbtTemplater

    DbtTemplater.adapters.clear()  # those of an earlier call are closed
    profile = project.profile
    overrides = {"templater": "dbt", "dialect": _DIALECTS[project.warehouse.scheme]}
    if not (profile.dbt_folder / ".sqlfluff").exists():
        overrides["exclude_rules"] = "all"
    try:
        config = FluffConfig.from_path(str(profile.dbt_folder), overrides=overrides)
        places = {"project_dir": profile.dbt_folder, "profiles_dir": profile.file.parent}
        for name, value in {**places, "target": profile.target}.items():
            config.set_value(["templater", "dbt", name], str(value))
        result = Linter(config=config).lint_paths(tuple(map(str, models)))
    except (SQLBaseError, SQLFluffUserError) as error:
        return [f"{profile.dbt_folder.name}: {error}"]
    return [
        f"{relative_path(Path(record['filepath']), project.root)}:{found['start_line_no']}: "
        f"{found['description']} ({found['code']})"
        for record in result.as_records()
        for found in record["violations"]
        if not found["warning"]
    ]
