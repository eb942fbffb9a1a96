"""Describes objects as plain data, and makes them again from it."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from inspect import Parameter, signature
from numbers import Real
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from pynet import _tree
from pynet._numbers import plain, takes_numbers
from pynet._tracebacks import hides_frames
from pynet.config.checks import check_off
from pynet.config.registry import custom_object
from pynet.ir import tracing
from pynet.ir.dtypes import as_array
from pynet.ir.tables import is_tabular
from pynet.ir.tracing import fingerprint, is_built_in

_Kind = TypeVar("_Kind")
_ATOMS = frozenset({type(None), bool, int, float, str})
_shared: ContextVar[dict[Any, Any] | None] = ContextVar("shared", default=None)
_verbatim: ContextVar[bool] = ContextVar("verbatim", default=False)


class Configurable:
    """An object that its constructor's arguments describe.

    Changing a public attribute later takes effect: whatever was traced from it is traced again.
    """

    _not_settings: ClassVar[frozenset[str]] = frozenset()
    _owns_state: ClassVar[bool] = False
    _argument_aliases: ClassVar[tuple[str, ...]] = ()
    """Arguments that follow from other settings or from the class, and stay out of the config."""
    _unsupported: ClassVar[Mapping[str, Any]] = {}
    """Arguments of Keras's class that pynet lacks, each with the value that turns it off."""
    _caches: ClassVar[tuple[str, ...]] = ()
    """Attributes that are filled when needed, and are None in a copy."""
    _fixed: ClassVar[tuple[str, ...]] = ()
    """Settings that only the constructor reads, so that changing them is an error."""
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _revision = 0
    _trainable: Any = None
    _is_built_in: ClassVar[bool] = True
    _built_in_base: ClassVar[type]

    def __init_subclass__(cls) -> None:
        cls._is_built_in = is_built_in(cls)
        if cls._is_built_in and "__init__" in vars(cls):
            cls.__init__ = hides_frames(takes_numbers(cls.__init__))  # type: ignore[method-assign]
        cls._built_in_base = next(filter(is_built_in, cls.__mro__))

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Remember the arguments, which are the config of a class that doesn't define its own."""
        self = super().__new__(cls)
        self._arguments = args, kwargs
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] == "_" or name in self._not_settings:
            return object.__setattr__(self, name, value)
        own = vars(self)
        value = _frozen(value) if self._is_built_in else value
        if name in own and self._is_fixed(name) and repr(value) != repr(own[name]):
            raise AttributeError(
                f"{type(self).__name__}.{name} cannot be changed any more. Make a new one."
            )
        # What users' code does to its own attributes as it is traced, a replay does again.
        is_change = tracing.current() is None or (
            (self._is_built_in or name in parameter_names(self._built_in_base))
            and fingerprint(own.get(name, value)) != fingerprint(value)
        )
        object.__setattr__(self, name, value)
        return self._changed() if is_change else None

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | dict.fromkeys(self._caches)
        state.pop("_revision", None)  # another process may give the same number to a later change
        if is_built_in(type(self).__init__):
            del state["_arguments"]
        return state

    def _members(self, kind: type[_Kind] | tuple[type[Any], ...]) -> list[_Kind]:
        """Return the attributes of a kind, including those in lists, tuples and dicts."""
        own = vars(self)
        arguments = own.get("_arguments")
        held = [x for x in own.values() if type(x) not in _ATOMS and x is not arguments]
        return list(dict.fromkeys([x for x in _tree.flatten(held) if isinstance(x, kind)]))

    @classmethod
    def _takers(cls) -> list[type]:
        """Return the classes through whose constructors the arguments pass, in that order."""
        return list(cls.__mro__[:-1])

    def _is_fixed(self, name: str) -> bool:
        return name in self._fixed

    def _changed(self) -> None:
        self._revision = tracing.note_change()

    def _refuse(self, arguments: Mapping[str, Any]) -> None:
        """Raise unless each of these left-over arguments only turns off a feature of Keras."""
        for name, value in arguments.items():
            if name not in self._unsupported:
                raise TypeError(f"{type(self).__name__} got an unexpected argument {name!r}")
            check_off(type(self).__name__, name, value, self._unsupported[name])

    def get_config(self) -> dict[str, Any]:
        """Return the arguments with which `from_config` makes a fresh object like this one."""
        cls: Any = type(self)
        if cls.__init__ is object.__init__:
            return {}
        if not is_built_in(cls.__init__):
            return dict(serialize(self._arguments_by_name()))
        names = [name for name in parameter_names(cls) if name not in self._argument_aliases]
        return dict(serialize({name: self._setting(name) for name in names}))

    def _arguments_by_name(self) -> dict[str, Any]:
        cls, (args, kwargs) = type(self), self._arguments
        names = _positional_names(cls)
        # `save` checks for itself that nothing is lost, and a user's `get_config` may add the rest.
        if len(args) > len(names) and not _verbatim.get() and is_built_in(cls.get_config):
            raise ValueError(
                f"a config holds arguments by name, but {cls.__name__} was given "
                f"{args[len(names) :]}, which have none. Define get_config and from_config."
            )
        return dict(zip(names, args, strict=False)) | kwargs

    def _setting(self, name: str) -> Any:
        return getattr(self, name)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Return a new object from the result of `get_config`."""
        return cls(**deserialize(dict(config)))


def _frozen(setting: Any) -> Any:
    """Return numbers in a form that cannot change in place, since only assignments are noticed."""
    if type(setting) in _ATOMS:
        return setting
    setting = as_array(setting) if is_tabular(setting) else plain(setting)
    if isinstance(setting, np.ndarray):
        setting = setting.copy()
        setting.flags.writeable = False
    elif type(setting) is list and all(isinstance(x, Real) for x in _tree.flatten(setting)):
        return tuple(map(_frozen, setting)) if setting else setting
    return setting


def _constructors(cls: type) -> Iterator[list[Parameter]]:
    """Yield the parameters of a class's constructor, and then of those of its base classes."""
    for base in cls._takers() if issubclass(cls, Configurable) else cls.__mro__[:-1]:
        if "__init__" in vars(base):
            yield list(signature(vars(base)["__init__"]).parameters.values())[1:]


@functools.cache
def parameter_names(cls: type) -> list[str]:
    """Return the constructor's parameters, following `**kwargs` up to the base classes."""
    names: list[str] = []
    for parameters in _constructors(cls):
        names += [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        if not any(p.kind == p.VAR_KEYWORD for p in parameters):
            break
    return list(dict.fromkeys(names))


def _positional_names(cls: type) -> list[str]:
    """Return the names of the constructor's positional arguments. It hands on those in `*args`."""
    names: list[str] = []
    for parameters in _constructors(cls):
        names += [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        if not any(p.kind == p.VAR_POSITIONAL and p.name == "args" for p in parameters):
            break
    return list(dict.fromkeys(names))


def serialize(value: Any) -> Any:
    """Return a setting as plain data. A user's own class or function stands for itself."""

    def describe(leaf: Any) -> Any:
        if not isinstance(leaf, Configurable):
            return leaf.tolist() if hasattr(leaf, "tolist") else leaf
        cls = type(leaf)
        entry: dict[str, Any] = {"module": _family(cls)} if is_built_in(cls) else {"class": cls}
        entry["class_name"] = cls.__name__
        if leaf._owns_state:
            if leaf in seen:
                return {**entry, "id": seen[leaf]}
            entry["id"] = seen[leaf] = len(seen)
        return {**entry, "config": leaf.get_config()}

    if _verbatim.get():
        return value
    with _sharing() as seen:
        return _tree.map_leaves(describe, value)


def verbatim_config(thing: Configurable) -> dict[str, Any]:
    """Return `get_config()` with the objects and arrays in it left as they are."""
    token = _verbatim.set(True)
    try:
        return thing.get_config()
    finally:
        _verbatim.reset(token)


@contextlib.contextmanager
def _sharing() -> Iterator[dict[Any, Any]]:
    """Yield the record of layers met in the outermost config, so that a shared one stays shared."""
    record = _shared.get()
    token = _shared.set(record := {} if record is None else record)
    try:
        yield record
    finally:
        _shared.reset(token)


@contextlib.contextmanager
def unshared() -> Iterator[None]:
    """Within this `with` block, configs are apart from any that is being read or written."""
    tokens = _shared.set(None), _verbatim.set(False)
    try:
        yield
    finally:
        _shared.reset(tokens[0])
        _verbatim.reset(tokens[1])


def _family(thing: Any) -> str:
    return ".".join(thing.__module__.split(".")[:2])


def deserialize(value: Any) -> Any:
    """Undo `serialize`. Names are looked up among pynet's classes and the custom objects only."""
    with _sharing() as made:
        return _made_from(value, made)


def _made_from(value: Any, made: dict[Any, Any]) -> Any:
    if isinstance(value, list | tuple):
        return _tree.like(value, [_made_from(item, made) for item in value])
    if not isinstance(value, dict):
        return value
    if "class_name" not in value:
        return {key: _made_from(item, made) for key, item in value.items()}
    if "config" not in value and value.get("id") in made:
        return made[value["id"]]
    name = value["class_name"]
    cls = custom_object(name) or value.get("class") or _find_class(value.get("module"), name)
    result = cls.from_config(value.get("config", {}))
    if "id" in value:
        made[value["id"]] = result
    return result


@functools.cache
def _find_class(family: str | None, name: str) -> type[Configurable]:
    pending: list[type[Configurable]] = [Configurable]
    while pending:
        cls = pending.pop()
        if cls.__name__ == name and is_built_in(cls) and family in (None, _family(cls)):
            return cls
        pending += cls.__subclasses__()
    if str(family).startswith("keras"):
        raise ValueError(f"the config of {name!r} is Keras's. Move a model as a .keras file.")
    raise ValueError(f"unknown class {name!r}: pass it in custom_objects")
