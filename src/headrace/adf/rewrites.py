"""T-SQL that sqlglot passes on as it is, though another engine reads it otherwise or not at all."""

import re
from collections.abc import Callable

import sqlglot
from sqlglot import exp
from sqlglot.dialects.tsql import TSQL
from sqlglot.optimizer.annotate_types import annotate_types

_TEXT, _INTEGER = exp.DataType.TEXT_TYPES, exp.DataType.INTEGER_TYPES
_TYPES = {"BIT": "boolean", "MONEY": "decimal(19,4)", "SMALLMONEY": "decimal(10,4)"}
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,7})?)?Z?)?")
_FULL_TIMESTAMP = "0000-00-00 00:00:00.0000000"
_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between)


def reshape(statement: exp.Expr, target: str) -> exp.Expr:
    """The forms of whole statements that only T-SQL has."""
    if isinstance(statement, exp.Delete) and not statement.this:
        statement.set("this", statement.args.pop("tables")[0])  # DELETE without FROM
    if isinstance(statement, exp.TruncateTable) and target == "sqlite":
        return exp.delete(statement.expressions[0])
    for update in statement.find_all(exp.Update):
        for assignment in update.expressions:
            assignment.this.set("table", None)
        _take_target_out_of_from(update)
    return statement


def rewrite(statement: exp.Expr, target: str) -> None:
    """Columns must have been given their types."""
    for node in reversed(list(statement.walk())):
        for rule in _RULES:
            if (better := rule(node, target)) is not None:
                node = node.replace(better)


def _take_target_out_of_from(update: exp.Update) -> None:
    """``UPDATE a SET ... FROM t a JOIN b ON ...``, which elsewhere joins the table to itself."""
    table = (source := update.args.get("from_")) and source.this
    if not isinstance(table, exp.Table) or table.alias_or_name.lower() != update.this.name.lower():
        return
    joins = table.args.get("joins") or []
    if any(join.side for join in joins):
        raise sqlglot.errors.UnsupportedError("an UPDATE has an outer join to its own table")
    conditions = [on for join in joins if (on := join.args.pop("on", None))]
    table.set("joins", None)
    update.set("this", table)
    update.set("from_", exp.From(this=joins[0].this) if joins else None)
    if joins:
        joins[0].this.set("joins", joins[1:])
    update.where(*conditions, copy=False)


def _plain_spelling(node: exp.Expr, target: str) -> exp.Expr | None:
    if isinstance(node, exp.National):
        return exp.Literal.string(node.name)
    if isinstance(node, exp.Anonymous) and node.name.lower() in ("getutcdate", "sysutcdatetime"):
        return exp.CurrentTimestamp()
    if isinstance(node, exp.DataType):
        if any(size.name.lower() == "max" for size in node.expressions):
            return exp.DataType(this=node.this)
        if node.this.name in _TYPES:
            return exp.DataType.build(_TYPES[node.this.name])
    return None


def _conversion(node: exp.Expr, target: str) -> exp.Expr | None:
    """CONVERT becomes a CAST, with the format that its style stands for."""
    if not isinstance(node, exp.Convert):
        return None
    value, style = node.expression, node.args.get("style")
    if style:
        if not node.this.is_type(*_TEXT) or style.name not in TSQL.CONVERT_FORMAT_MAPPING:
            return None
        pattern = exp.Literal.string(TSQL.CONVERT_FORMAT_MAPPING[style.name])
        value = exp.TimeToStr(this=value, format=pattern)
    return (exp.TryCast if node.args.get("safe") else exp.Cast)(this=value, to=node.this)


def _cast(node: exp.Expr, target: str) -> exp.Expr | None:
    """SQL Server cuts text to the length, and drops a number's fraction."""
    if not isinstance(node, exp.Cast):
        return None
    if node.to.is_type(*_TEXT):
        size = next((each.name for each in node.to.expressions), None)
        whole = exp.Cast(this=node.this, to=exp.DataType.build("text"))
        return exp.func("substring", whole, "1", size) if size else whole
    if target == "sqlite" and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
        return exp.func("date", node.this) if node.to.is_type("date") else exp.paren(node.this)
    if node.to.is_type(*_INTEGER) and _has_type(node.this, *exp.DataType.REAL_TYPES):
        node.set("this", _truncated(node.this, target))
    return None


def _arithmetic(node: exp.Expr, target: str) -> exp.Expr | None:
    """+ joins text, and integers stay integers."""
    if isinstance(node, exp.Add) and all(_has_type(n, *_TEXT) for n in (node.left, node.right)):
        return exp.DPipe(this=node.left, expression=node.right)
    mean = node.this if isinstance(node, exp.Window) else node
    is_whole = not isinstance(node.parent, exp.Window)
    if isinstance(mean, exp.Avg) and is_whole and _has_type(mean.this, *_INTEGER):
        return exp.cast(_truncated(node.copy(), target), "bigint")
    if isinstance(node, exp.Div) and target == "duckdb":
        integers = all(_has_type(side, *_INTEGER) for side in (node.left, node.right))
        return exp.IntDiv(this=node.left, expression=node.right) if integers else None
    return None


def _truncated(number: exp.Expr, target: str) -> exp.Expr:
    """Ready for a cast to an integer, which rounds everywhere but in SQLite."""
    return number if target == "sqlite" else exp.Anonymous(this="trunc", expressions=[number])


def _bit(node: exp.Expr, target: str) -> exp.Expr | None:
    """PostgreSQL takes '1' for true, but not 1."""
    other = node.parent.this if isinstance(node.parent, exp.EQ | exp.NEQ) else None
    is_bit = target == "postgres" and node.is_int and other and other.is_type("boolean")
    return exp.Literal.string(node.name) if is_bit else None


def _time_comparison(node: exp.Expr, target: str) -> None:
    """SQLite compares times as text, so both sides get one spelling with all seven digits."""
    if target != "sqlite" or not isinstance(node, _COMPARISONS) or _is_assignment(node):
        return
    sides = list(node.iter_expressions())
    if any(side.is_string and _TIMESTAMP.fullmatch(side.name) for side in sides):
        bare = "rtrim(:value, 'Z')"
        padded = f"(replace({bare}, 'T', ' ') || substr('{_FULL_TIMESTAMP}', length({bare}) + 1))"
        for side in sides:
            spelling = sqlglot.parse_one(padded, read="sqlite")
            side.replace(exp.replace_placeholders(spelling, value=side.copy()))


def _date_arithmetic(node: exp.Expr, target: str) -> exp.Expr | None:
    unit = node.text("unit").lower() if isinstance(node, exp.DateAdd) else ""
    if target != "sqlite" or unit not in ("day", "hour", "minute", "second"):
        return None
    step = exp.DPipe(this=exp.paren(node.expression), expression=exp.Literal.string(f" {unit}"))
    arguments = [exp.Literal.string("%Y-%m-%d %H:%M:%f"), node.this, step]
    return exp.Anonymous(this="strftime", expressions=arguments)


def _letter_case(node: exp.Expr, target: str) -> None:
    """SQL Server's usual collations compare text without regard to it."""
    if isinstance(node, exp.EQ | exp.NEQ | exp.In | exp.Like) and not _is_assignment(node):
        sides = list(node.iter_expressions())
        if all(_has_type(side, *_TEXT) for side in sides) and not node.args.get("query"):
            for side in sides:
                side.replace(exp.Lower(this=side.copy()))


def _is_assignment(node: exp.Expr) -> bool:
    return isinstance(node.parent, exp.Update)


def _has_type(node: exp.Expr, *types: exp.DType) -> bool:
    return annotate_types(node.copy(), dialect="tsql", overwrite_types=False).is_type(*types)


_RULES: list[Callable[[exp.Expr, str], exp.Expr | None]] = [
    _plain_spelling,
    _conversion,
    _cast,
    _arithmetic,
    _bit,
    _date_arithmetic,
    _time_comparison,
    _letter_case,
]
