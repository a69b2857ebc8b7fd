"""Questions about a piece of a parsed statement, and a short way to write a new one."""

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types

# sqlglot does not know what these give in T-SQL.
_GIVE_TEXT = (exp.Left, exp.Right, exp.Replace, exp.Reverse, exp.Repeat, exp.Stuff, exp.Substring)


def has_type(node: exp.Expr, *types: exp.DType) -> bool:
    copy = node.copy()
    for call in copy.find_all(*_GIVE_TEXT):
        call.type = exp.DataType.build("text")
    return annotate_types(copy, dialect="tsql", overwrite_types=False).is_type(*types)


def is_text(node: exp.Expr) -> bool:
    return has_type(node, *exp.DataType.TEXT_TYPES)


def is_assignment(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.Update)


def filled(sql: str, **parts: exp.Expr) -> exp.Expr:
    """SQL with a copy of a part in the place of each ``:name``."""
    copies = {name: part.copy() for name, part in parts.items()}
    return exp.replace_placeholders(sqlglot.parse_one(sql, read="sqlite"), **copies)
