"""Turn a Python function into one of the language: its annotations say what it accepts."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, signature
from typing import Any, TypeVar

from headrace.expressions.scope import Scope
from headrace.expressions.timestamps import Timestamp
from headrace.expressions.values import Number, describe, to_text

Array = list[Any]
Sequence = str | Array
Collection = str | Array | dict[str, Any]
Deferred = Callable[[], object]
"""An argument that is worked out only if the function calls it."""

_ACCEPTED: dict[object, tuple[str, ...]] = {
    str: ("text",),
    int: ("an integer",),
    int | None: ("an integer",),
    bool: ("a boolean",),
    Number: ("an integer", "a decimal number"),
    Timestamp: ("text",),
    Array: ("an array",),
    Sequence: ("text", "an array"),
    Collection: ("text", "an array", "an object"),
}
_CONVERTERS = {"text": "string", "an integer": "int", "a boolean": "bool", "an array": "json"}


def expect(annotation: object, value: object, what: str) -> Any:
    """A value as the annotated type, or a ValueError that says what was found instead."""
    accepted, found = _ACCEPTED.get(annotation), describe(value)
    if accepted is None:
        return value
    if found not in accepted:
        remedy = "Give it a default with coalesce"
        if value is not None:
            remedy = f"Convert it with {_CONVERTERS[accepted[0]]}"
        raise ValueError(f"{what} must be {' or '.join(accepted)}, but is {found}. {remedy}().")
    if annotation is Timestamp:
        return Timestamp.parse(to_text(value))
    return to_text(value) if found == "text" else value


class Function:
    def __init__(self, name: str, body: Callable[..., object]) -> None:
        self.name, self._body = name, body
        parameters = list(signature(body).parameters.values())
        self._takes_scope = any(each.annotation is Scope for each in parameters)
        self._parameters = parameters[self._takes_scope :]
        named = [each for each in self._parameters if each.kind is not Parameter.VAR_POSITIONAL]
        self._fewest = sum(each.default is Parameter.empty for each in named)
        self._most = len(named) if named == self._parameters else None

    def refuses(self, count: int) -> str | None:
        """What is wrong with this number of arguments, if anything."""
        if self._fewest <= count and (self._most is None or count <= self._most):
            return None
        if self._most is None:
            wanted = f"{self._fewest} or more"
        else:
            wanted = " or ".join(map(str, range(self._fewest, self._most + 1)))
        return f"{self.name}() takes {wanted} argument{'s' * (wanted != '1')}, but has {count}."

    def __call__(self, count: int, argument: Callable[[int], object], scope: Scope) -> object:
        values: list[object] = [scope] if self._takes_scope else []
        for index in range(count):
            annotation = self._parameters[min(index, len(self._parameters) - 1)].annotation
            if annotation == Deferred:
                values.append(partial(argument, index))
            else:
                values.append(expect(annotation, argument(index), f"argument {index + 1}"))
        return self._body(*values)


FUNCTIONS: dict[str, Function] = {}
"""By lower-case name."""

_Body = TypeVar("_Body", bound=Callable[..., object])


def function(*names: str) -> Callable[[_Body], _Body]:
    def register(body: _Body) -> _Body:
        FUNCTIONS.update({name.lower(): Function(name, body) for name in names})
        return body

    return register
