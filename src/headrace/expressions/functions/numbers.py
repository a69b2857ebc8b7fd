"""Arithmetic. Integers stay integers, and divide towards zero."""

import math
import operator
import random
from collections.abc import Callable
from decimal import Decimal, localcontext
from typing import Any

from headrace.expressions.functions.registry import expect, function
from headrace.expressions.values import Number

MAX_RANGE = 100_000
_DECIMAL_DIGITS = 76  # the product of two of a database's widest decimals


@function("add")
def add(left: Number, right: Number) -> Number:
    return _apply(operator.add, left, right)


@function("sub")
def subtract(left: Number, right: Number) -> Number:
    return _apply(operator.sub, left, right)


@function("mul")
def multiply(left: Number, right: Number) -> Number:
    return _apply(operator.mul, left, right)


@function("div")
def divide(dividend: Number, divisor: Number) -> Number:
    left_over = remainder(dividend, divisor)
    if isinstance(dividend, int) and isinstance(divisor, int):
        return (dividend - int(left_over)) // divisor
    return _apply(operator.truediv, dividend, divisor)


@function("mod")
def remainder(dividend: Number, divisor: Number) -> Number:
    if not divisor:
        raise ValueError("the divisor is zero.")
    return _apply(lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1), dividend, divisor)


@function("max")
def greatest(first: object, *others: object) -> Number:
    return max(_numbers(first, others))


@function("min")
def least(first: object, *others: object) -> Number:
    return min(_numbers(first, others))


@function("rand")
def random_integer(lowest: int, beyond: int) -> int:
    if beyond <= lowest:
        raise ValueError("the second argument must be greater than the first.")
    return random.randrange(lowest, beyond)


@function("range")
def integers(start: int, count: int) -> list[int]:
    if not 0 <= count <= MAX_RANGE:
        raise ValueError(f"the count must be from 0 to {MAX_RANGE:,}, but is {count:,}.")
    return list(range(start, start + count))


def _apply(operation: Callable[[Any, Any], Number], left: Number, right: Number) -> Number:
    if isinstance(left, Decimal) or isinstance(right, Decimal):
        with localcontext(prec=_DECIMAL_DIGITS):
            return operation(Decimal(str(left)), Decimal(str(right)))
    if not math.isfinite(result := operation(left, right)):
        raise ValueError("the result is too large.")
    return result


def _numbers(first: object, others: tuple[object, ...]) -> list[Number]:
    values = first if isinstance(first, list) and not others else [first, *others]
    if not values:
        raise ValueError("the array is empty.")
    return [expect(Number, value, "each value") for value in values]
