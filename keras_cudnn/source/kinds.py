"""The kinds of value that the source check tells apart."""

import ast
import dataclasses
from typing import Any


class Value:
    """What an expression evaluates to."""


UNKNOWN = Value()
# An instance of a class that the file defines, and Keras does not.
OWN_OBJECT = Value()
Candidates = tuple[Value, ...]


@dataclasses.dataclass(frozen=True)
class Constant(Value):
    value: Any


@dataclasses.dataclass(frozen=True)
class Imported(Value):
    path: str


@dataclasses.dataclass(frozen=True)
class Function(Value):
    name: str


@dataclasses.dataclass(frozen=True)
class OwnClass(Value):
    # The Keras class that it extends, if that is a recurrent one.
    base: str | None


@dataclasses.dataclass(frozen=True, eq=False)
class Table(Value):
    """A dict. If it is open, it may have more keys than `entries`."""

    entries: dict[Any, ast.expr]
    is_open: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Items(Value):
    """A list or a tuple. If it is open, its length is unknown."""

    items: list[ast.expr]
    is_open: bool = False


@dataclasses.dataclass(frozen=True)
class Partial(Value):
    """One of Keras's layer classes, with the calls that gave it arguments."""

    name: str
    calls: tuple[ast.Call, ...] = ()


@dataclasses.dataclass(frozen=True)
class Instance(Value):
    """A Keras layer. The last of `calls` made it, and the others a partial."""

    name: str
    calls: tuple[ast.Call, ...]
    is_subclass: bool = False
