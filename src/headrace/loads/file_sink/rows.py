"""Rows as a file holds them: under the source's names, and with few columns of Headrace's."""

from collections.abc import Sequence

from headrace.columns import (
    DELETED_AT,
    LOAD_ID,
    ROW_ID,
    SOURCE,
    TEXT,
    Column,
    Stream,
    TablePath,
    arrow_schema,
    position_columns,
)
from headrace.formats.base import unused_name
from headrace.loads.delivery import Incoming, StagedColumn
from headrace.loads.intake import written_name
from headrace.loads.job import Job
from headrace.loads.staging.family import Family, parent_column
from headrace.sql import Name, Sql


def delivered_rows(job: Job, table: Incoming) -> Stream:
    added = [Column(SOURCE, TEXT)] * has_many_sources(job)
    names = [column.name for column in [*table.columns, *added]]
    columns = _as_in_source(job, table.columns) + added
    headers = [column.name for column in columns]
    return Stream(columns, (batch.select(names).rename_columns(headers) for batch in table.batches))


def staged_rows(job: Job, family: Family, path: TablePath, load_id: int) -> Stream:
    """The row versions that one load put in the outbox, in the order of their delivery."""
    member = family.members[path]
    own = [column for name, column in member.columns.items() if name not in member.undelivered]
    links = [parent_column(name) for name in family.key if path]
    if len(family.members) > 1 and not family.key:
        links = [ROW_ID]
    wanted = {*links, *position_columns(path), DELETED_AT, *[SOURCE] * has_many_sources(job)}
    added = [column for column in family.table_columns(path) if column.name in wanted]
    rows = job.warehouse.query(
        Sql(
            *("select ", Sql.join(", ", [Name(column.name) for column in [*own, *added]])),
            *(" from ", member.name, " where ", Name(LOAD_ID), f" = {load_id} order by "),
            Sql.join(", ", map(Name, [ROW_ID, *position_columns(path)])),
        )
    )
    columns = _as_in_source(job, own) + added
    schema = arrow_schema(columns)
    return Stream(columns, (b.rename_columns(schema.names).cast(schema) for b in rows.batches))


def has_many_sources(job: Job) -> bool:
    return bool(getattr(job.load, "has_many_sources", False))


def _as_in_source(job: Job, staged: Sequence[StagedColumn]) -> list[Column]:
    columns: dict[str, Column] = {}
    for column in staged:
        name = unused_name(written_name(column, job.rules) or column.name, columns)
        columns[name] = Column(name, column.type)
    return list(columns.values())
