"""Runs the user's SQL."""

import re
from collections.abc import Iterator

from headrace.loads.context import Context
from headrace.sql import Sql, Value

_GO = re.compile(r"^[ \t]*go[ \t]*;?[ \t\r]*$", re.IGNORECASE | re.MULTILINE)


def run_sql(context: Context, connection: str, script: Sql) -> int | None:
    """Gives the rows changed, where the driver tells."""
    with context.database(connection) as database:
        counts = [database.execute(part) for part in _parts(script, database.dialect.name)]
    return sum(count for count in counts if count > 0) if max(counts, default=-1) >= 0 else None


def _parts(script: Sql, dialect: str) -> Iterator[Sql]:
    """T-SQL is cut at each GO. Other drivers bind values to one statement only."""
    # One piece for each character of the outline, so that a place in one is a place in the other.
    pieces = [
        one for piece in script.pieces for one in (piece if isinstance(piece, str) else [piece])
    ]
    outline = "".join(piece if isinstance(piece, str) else "x" for piece in pieces)
    if dialect == "tsql" and _GO.search(outline):
        words = {start for start, _ in _tokens(outline, "postgres", "VAR")}
        cuts = [go.span() for go in _GO.finditer(outline) if words & set(range(*go.span()))]
    elif dialect != "tsql" and ";" in outline and any(isinstance(one, Value) for one in pieces):
        cuts = _tokens(outline, dialect, "SEMICOLON")
    else:
        yield script
        return
    starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(pieces)]
    for start, end in zip(starts, ends, strict=True):
        if outline[start:end].strip():
            yield Sql(*pieces[start:end])


def _tokens(text: str, dialect: str, kind: str) -> list[tuple[int, int]]:
    """Where tokens of one kind stand, which leaves out whatever is quoted or in a comment."""
    from sqlglot import tokenize

    found = tokenize(text, dialect or None)
    return [(token.start, token.end + 1) for token in found if token.token_type.name == kind]
