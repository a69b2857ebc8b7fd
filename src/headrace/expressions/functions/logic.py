"""Comparisons and conditions. A branch that is not needed is not worked out."""

from typing import Any

from headrace.expressions.functions.registry import Deferred, expect, function
from headrace.expressions.values import comparable, describe


@function("and")
def all_of(first: bool, second: Deferred, *more: Deferred) -> bool:
    return first and all(expect(bool, each(), "each argument") for each in (second, *more))


@function("or")
def any_of(first: bool, second: Deferred, *more: Deferred) -> bool:
    return first or any(expect(bool, each(), "each argument") for each in (second, *more))


@function("not")
def negate(condition: bool) -> bool:
    return not condition


@function("if")
def choose(condition: bool, if_true: Deferred, if_false: Deferred) -> object:
    return if_true() if condition else if_false()


@function("coalesce")
def coalesce(first: Deferred, *others: Deferred) -> object:
    return next((value for each in (first, *others) if (value := each()) is not None), None)


@function("equals")
def equals(left: object, right: object) -> bool:
    return comparable(left) == comparable(right)


@function("greater")
def greater(left: object, right: object) -> bool:
    return _order(left, right) > 0


@function("greaterOrEquals")
def greater_or_equals(left: object, right: object) -> bool:
    return _order(left, right) >= 0


@function("less")
def less(left: object, right: object) -> bool:
    return _order(left, right) < 0


@function("lessOrEquals")
def less_or_equals(left: object, right: object) -> bool:
    return _order(left, right) <= 0


def _order(left: object, right: object) -> int:
    kinds = {describe(left), describe(right)}
    if kinds != {"text"} and not kinds <= {"an integer", "a decimal number"}:
        raise ValueError(
            f"cannot compare {describe(left)} with {describe(right)}. "
            "Make both numbers with int() or float(), or both text with string()."
        )
    sides: list[Any] = [comparable(left), comparable(right)]
    return int(sides[0] > sides[1]) - int(sides[0] < sides[1])
