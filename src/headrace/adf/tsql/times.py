"""T-SQL's dates and times, where sqlglot's translation means something else or does not run."""

import re

from sqlglot import exp
from sqlglot.errors import UnsupportedError

from headrace.adf.tsql.nodes import filled, has_type, is_assignment

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,7})?)?Z?)?")
_COMPACT_DATE = re.compile(r"^(\d{4})(\d\d)(\d\d)(?=$| )")
_FULL_TIMESTAMP = "0000-00-00 00:00:00.0000000"
_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.In)
_FIELDS = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M", "second": "%S"}
_SECONDS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_SHORT_UNITS = {"hh": "hour", "mi": "minute", "n": "minute", "ss": "second", "s": "second"}


def _unit(node: exp.Expr, key: str = "unit") -> str:
    unit = node.text(key).lower()
    return _SHORT_UNITS.get(unit, unit)


def _compact_date(node: exp.Expr, target: str) -> None:
    """'20200301' is a date where it is compared with one, or cast to one."""
    compared = isinstance(node, _COMPARISONS)
    sides = list(node.iter_expressions()) if compared or isinstance(node, exp.Cast) else []
    texts = [side for side in sides if side.is_string and _COMPACT_DATE.match(side.name)]
    typed = sides if compared else [node]
    if texts and any(has_type(each, *exp.DataType.TEMPORAL_TYPES) for each in typed):
        for text in texts:
            text.set("this", _COMPACT_DATE.sub(r"\1-\2-\3", text.name))


def _comparison(node: exp.Expr, target: str) -> None:
    """SQLite compares times as text, so both sides get one spelling with all seven digits."""
    if target != "sqlite" or not isinstance(node, _COMPARISONS) or is_assignment(node):
        return
    sides = list(node.iter_expressions())
    if any(side.is_string and _TIMESTAMP.fullmatch(side.name) for side in sides):
        bare = "rtrim(:value, 'Z')"
        padded = f"(replace({bare}, 'T', ' ') || substr('{_FULL_TIMESTAMP}', length({bare}) + 1))"
        for side in sides:
            side.replace(filled(padded, value=side))


def _sum(node: exp.Expr, target: str) -> exp.Expr | None:
    if not isinstance(node, exp.DateAdd):
        return None
    node.set("unit", exp.var((unit := _unit(node)).upper()))
    if target != "sqlite" or unit not in _SECONDS:
        return None
    step = exp.DPipe(this=exp.paren(node.expression), expression=exp.Literal.string(f" {unit}"))
    arguments = [exp.Literal.string("%Y-%m-%d %H:%M:%f"), node.this, step]
    return exp.Anonymous(this="strftime", expressions=arguments)


def _difference(node: exp.Expr, target: str) -> exp.Expr | None:
    """DATEDIFF counts the boundaries that it crosses, as of these engines only DuckDB does."""
    if not isinstance(node, exp.DateDiff):
        return None
    node.set("unit", exp.var((unit := _unit(node)).upper()))
    if target == "duckdb" and unit != "week":
        return None
    if unit not in _FIELDS:
        raise UnsupportedError(f"DATEDIFF counts in {unit}s")

    def count(time: exp.Expr) -> exp.Expr:
        if unit in _SECONDS:
            seconds = _field("epoch", time, target)
            return filled(f"floor(:seconds / {_SECONDS[unit]}.0)", seconds=seconds)
        year, month = (_field(name, time, target) for name in ("year", "month"))
        return year if unit == "year" else filled("(:y * 12 + :m)", y=year, m=month)

    return exp.cast(exp.Sub(this=count(node.this), expression=count(node.expression)), "bigint")


def _part(node: exp.Expr, target: str) -> exp.Expr | None:
    if isinstance(node, exp.Year | exp.Month | exp.Day):
        return _field(node.key, node.this, target) if target == "sqlite" else None
    if isinstance(node, exp.Extract) and target == "sqlite" and _unit(node, "this") in _FIELDS:
        return _field(_unit(node, "this"), node.expression, target)
    return None


def _field(name: str, time: exp.Expr, target: str) -> exp.Expr:
    if target != "sqlite":
        return exp.Extract(this=exp.var(name), expression=time.copy())
    pattern = exp.Literal.string(_FIELDS.get(name, "%s"))
    return exp.cast(exp.Anonymous(this="strftime", expressions=[pattern, time.copy()]), "bigint")


TIME_RULES = [_compact_date, _comparison, _sum, _difference, _part]
