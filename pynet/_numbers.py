"""Settings that were computed with NumPy, as the Python numbers that they stand for."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from pynet import _tree

_F = TypeVar("_F", bound=Callable[..., Any])
_SETTLED = frozenset({type(None), bool, int, str})
_SEQUENCES = frozenset({Iterable, Sequence, list, tuple})


def plain(value: Any) -> Any:
    """Return a NumPy number or an array without axes as Python's, and anything else as it is."""
    is_single = isinstance(value, np.generic) or (type(value) is np.ndarray and not value.ndim)
    if not is_single or value.dtype.kind not in "biuf":
        return value
    if value.dtype.kind != "f":
        return value.item()
    # np.float32(0.2) means 0.2: as 0.200000003, it would hold out 3 rows of 10.
    number = float(value)
    return number if number.is_integer() else float(np.format_float_scientific(value[()]))


def whole(value: Any) -> Any:
    """Return a whole number of any type as an int, and anything else as `plain` does."""
    number = plain(np.asarray(value) if isinstance(value, np.ndarray) else value)
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _each(convert: Callable[[Any], Any], value: Any) -> Any:
    """Convert a number, or those within a structure. An array becomes a tuple."""
    if type(value) is dict:
        return {key: _each(convert, item) for key, item in value.items()}
    value = tuple(value) if isinstance(value, np.ndarray) and value.ndim else value
    if isinstance(value, list | tuple):
        return _tree.like(value, [_each(convert, item) for item in value])
    return convert(value)


def wholes(value: Any) -> Any:
    """Return `whole` of a number, or of each in any sequences, dicts and arrays."""
    return _each(whole, value)


def integers(name: str, value: Any) -> Any:
    """Return a count, an axis, a shape or the like with ints for its numbers. Refuse a fraction."""

    def convert(item: Any) -> Any:
        if isinstance(number := whole(item), float):
            raise ValueError(f"{name} must be an integer, not {number!r}")
        return number

    return _each(convert, value)


class _Rule(NamedTuple):
    """The conversion of one parameter, which has no position if it is keyword-only."""

    name: str
    position: int | None
    convert: Callable[[Any], Any]


def _types_in(annotation: Any) -> set[Any]:
    if (origin := typing.get_origin(annotation)) is None:
        return set() if isinstance(annotation, list) else {annotation}
    return {origin}.union(*map(_types_in, typing.get_args(annotation)))


@functools.cache
def _rules(function: Callable[..., Any]) -> list[_Rule]:
    function, rules = inspect.unwrap(function), []
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    owner = function.__qualname__.removesuffix(".__init__").strip("_")
    for name, annotation in inspect.get_annotations(function, eval_str=True).items():
        kinds = _types_in(annotation)
        if name == "return" or not kinds & {int, float, bool}:
            continue
        convert: Callable[[Any], Any] = plain
        if int in kinds and float not in kinds:
            convert = functools.partial(integers, f"{owner}: {name}")
        elif kinds & _SEQUENCES:
            convert = functools.partial(_each, plain)
        rules.append(_Rule(name, positional.index(name) if name in positional else None, convert))
    return rules


def converted_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return arguments with Python's numbers wherever the annotation has int, float or bool."""
    for name, position, convert in _rules(function):
        if name in kwargs:
            if type(kwargs[name]) not in _SETTLED:
                kwargs = kwargs | {name: convert(kwargs[name])}
        elif position is not None and position < len(args) and type(args[position]) not in _SETTLED:
            args = *args[:position], convert(args[position]), *args[position + 1 :]
    return args, kwargs


def takes_numbers(function: _F) -> _F:
    """Let a function get its arguments as `converted_arguments` returns them."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = converted_arguments(function, args, kwargs)
        return function(*args, **kwargs)

    return cast(_F, wrapper)
