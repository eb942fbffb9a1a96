"""Describes objects as plain data, and finds them again by name."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar, Self, TypeVar

from pynet import _tree
from pynet.graph import tracing

_custom_objects: ContextVar[Mapping[str, Any] | None] = ContextVar("custom_objects", default=None)
_shared: ContextVar[dict[Any, Any] | None] = ContextVar("shared", default=None)
_verbatim: ContextVar[bool] = ContextVar("verbatim", default=False)
_registered: dict[str, Any] = {}
_registered_names: dict[Any, str] = {}  # also of those that a later definition has replaced
_Thing = TypeVar("_Thing", bound=Callable[..., Any])


def is_built_in(thing: Any) -> bool:
    """Say whether a class or function is one of pynet's."""
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "pynet"


def snake_case(name: str) -> str:
    """Spell a class's name as Keras does for its objects: MaxPooling2D → max_pooling2d."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^_])(?=[A-Z][a-z])", "_", name).lower()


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

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Remember the arguments, which are the config of a class that doesn't define its own."""
        self = super().__new__(cls)
        self._arguments = args, kwargs
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and self._is_fixed(name) and repr(value) != repr(vars(self)[name]):
            raise AttributeError(
                f"{type(self).__name__}.{name} cannot be changed any more. Make a new one."
            )
        object.__setattr__(self, name, value)
        if self._is_setting(name) and tracing.current() is None:
            self._changed()

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | dict.fromkeys(self._caches)
        state.pop("_revision", None)  # another process may give the same number to a later change
        if is_built_in(type(self).__init__):
            del state["_arguments"]
        return state

    def _is_setting(self, name: str) -> bool:
        return name[0] != "_" and name not in self._not_settings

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
        cls = type(self)
        if cls.__init__ is object.__init__:
            return {}
        if is_built_in(cls.__init__):
            return dict(serialize({name: self._setting(name) for name in _parameter_names(cls)}))
        args, kwargs = self._arguments
        names = cls.__init__.__code__.co_varnames[1 : cls.__init__.__code__.co_argcount]
        return dict(serialize(dict(zip(names, args, strict=False)) | kwargs))

    def _setting(self, name: str) -> Any:
        return getattr(self, name)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Return a new object from the result of `get_config`."""
        return cls(**deserialize(dict(config)))


def _parameter_names(cls: type[Configurable]) -> list[str]:
    """Return the constructor's parameters, following `**kwargs` up to the base classes."""
    names: list[str] = []
    for base in cls.__mro__:
        if "__init__" in vars(base) and base is not object:
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names += [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
            if not any(p.kind == p.VAR_KEYWORD for p in parameters):
                break
    return [name for name in dict.fromkeys(names) if name not in cls._argument_aliases]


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


def _family(thing: Any) -> str:
    return ".".join(thing.__module__.split(".")[:2])


def deserialize(value: Any) -> Any:
    """Undo `serialize`. Names are looked up among pynet's classes and the custom objects only."""
    if not isinstance(value, list | tuple | dict):
        return value
    with _sharing() as made:
        if not isinstance(value, dict):
            return _tree.like(value, map(deserialize, value))
        if "class_name" not in value:
            return {key: deserialize(item) for key, item in value.items()}
        if "config" not in value and value.get("id") in made:
            return made[value["id"]]
        name = value["class_name"]
        cls = custom_object(name) or value.get("class") or _find_class(value.get("module"), name)
        result = made[value.get("id", name)] = cls.from_config(value.get("config", {}))
        return result


def _find_class(family: str | None, name: str) -> type[Configurable]:
    pending: list[type[Configurable]] = [Configurable]
    while pending:
        cls = pending.pop()
        if cls.__name__ == name and is_built_in(cls) and family in (None, _family(cls)):
            return cls
        pending += cls.__subclasses__()
    raise ValueError(f"unknown class {name!r}: pass it in custom_objects")


def custom_object(name: str) -> Any:
    """Return what a name stands for in the enclosing `custom_object_scope` or the registry."""
    given = _custom_objects.get() or {}
    return given.get(name) or given.get(without_package(name)) or _registered.get(name)


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[_Thing], _Thing]:
    """Return a decorator that lets files find your class or function with no `custom_objects`."""
    if not isinstance(package, str):
        raise TypeError("this decorator needs brackets: @register_keras_serializable()")

    def register(thing: _Thing) -> _Thing:
        _registered_names[thing] = full_name = f"{package}>{name or thing.__name__}"
        _registered[full_name] = thing
        return thing

    return register


def registered_name(thing: Any) -> str:
    """Return what files call a user's class or function: "package>name", if it is registered."""
    return _registered_names.get(thing) or str(thing.__name__)


def without_package(name: str) -> str:
    """Return the part of a registered name that `custom_objects` may use too."""
    return name.rpartition(">")[2]


@contextlib.contextmanager
def custom_object_scope(custom_objects: Mapping[str, Any] | None) -> Iterator[None]:
    """Within this `with` block, let names in configs refer to your own classes and functions."""
    token = _custom_objects.set({**(_custom_objects.get() or {}), **(custom_objects or {})})
    try:
        yield
    finally:
        _custom_objects.reset(token)


def _squash(name: str) -> str:
    return name.replace("_", "").lower()


def resolve(kind: str, identifier: Any, known: Mapping[str, Any]) -> Any:
    """Return the object or function that a name, a config, a class or a callable stands for."""
    if isinstance(identifier, dict):
        return deserialize(identifier)
    if isinstance(identifier, str):
        squashed = {_squash(name): thing for name, thing in known.items()}
        found = custom_object(identifier) or known.get(identifier)
        found = found or squashed.get(_squash(identifier))
        if found is None:
            listed = ", ".join(sorted({snake_case(name) for name in known}))
            raise ValueError(f"unknown {kind} {identifier!r}. The names are: {listed}")
        identifier = found
    made = identifier() if isinstance(identifier, type) else identifier
    if not callable(made) and not isinstance(made, Configurable):
        raise TypeError(f"cannot use {identifier!r} as {kind}")
    return made


def public(namespace: Mapping[str, Any], *excluded: str) -> dict[str, Any]:
    """Return the classes and functions in a module's `__all__`, for `resolve`."""
    names = [name for name in namespace["__all__"] if name not in ("get", *excluded)]
    return {name: namespace[name] for name in names if callable(namespace[name])}


def check_range(
    name: str, value: Any, low: float, high: float = float("inf"), *, below: bool = False
) -> float:
    """Return a setting as a float in [low, high], or in [low, high) if it must be `below`."""
    number = not isinstance(value, str) and hasattr(value, "__float__")
    below = below or high == float("inf")
    if not number or not low <= float(value) <= high or (below and float(value) == high):
        end = ")" if below else "]"
        raise ValueError(f"{name} must be a number in [{low:g}, {high:g}{end}, not {value!r}")
    return float(value)


def check_choice(name: str, value: Any, *choices: Any) -> Any:
    """Return a setting that is one of the choices."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Return a setting as an integer of at least `least`."""
    if not hasattr(value, "__index__") or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def check_off(owner: str, name: str, value: Any, off: Any = None, advice: str = "") -> None:
    """Raise unless an argument that pynet lacks has the value that turns it off."""
    unset = value is None or (value is False and not off)
    if not unset and not (isinstance(value, int | float | str) and value == off):
        raise ValueError(f"{owner}: {name}={value!r} is not supported. {advice}".rstrip())
