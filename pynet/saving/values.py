"""Settings and objects as JSON, and back. A name reaches only what pynet or the caller lists."""

import datetime
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pynet import (
    _restoring,
    activations,
    config,
    constraints,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    regularizers,
)
from pynet._typing import Array
from pynet.graph import Variable
from pynet.losses.base import FunctionLoss
from pynet.models.description import has_network
from pynet.saving import container
from pynet.saving.lambdas import StoredFunction

FAMILIES = (
    layers, models, ops, activations, losses, metrics, initializers, regularizers, constraints,
    optimizers, optimizers.schedules,
)  # fmt: skip
_NOT_PARTS = "Input", "clone_model", "load_model", "save_model"
# Other operations make tables of whatever size they are told, so the caller must supply them.
_OPEN_OPS = "elementwise", "functions", "probability", "reduction", "shaping", "stable"
_MOST_DEPTH = 32
_MOST_USES = 1_000_000

_BUILT_IN = {
    f"{family.__name__.removeprefix('pynet.')}.{name}": thing
    for family in FAMILIES
    for name, thing in config.public(vars(family), *_NOT_PARTS).items()
    if family is not ops
    or name in ("repeat", "tile")
    or thing.__module__.rpartition(".")[2] in _OPEN_OPS
} | {"saving.StoredFunction": StoredFunction}
_NAMES = {
    thing: name
    for name, thing in reversed(_BUILT_IN.items())
    if name.rpartition(".")[2] == thing.__name__.rstrip("_")  # not one of its aliases
}


class Encoder:
    """Turns values into plain data, and gathers the objects and arrays that the data refers to."""

    def __init__(self, stand_ins: Mapping[int, StoredFunction] | None = None) -> None:
        self._stand_ins = stand_ins or {}
        self.entries: list[dict[str, Any]] = []
        """The class and config of each object, after those of the objects in that config."""
        self.objects: list[config.Configurable] = []
        self.arrays: dict[str, Array] = {}
        self.variables: dict[Variable, str] = {}
        self.custom_objects: dict[str, Any] = {}
        """What a reader will have to be given."""
        self._numbers: dict[int, int] = {}

    def array(self, value: Array, label: str = "") -> str:
        """Add an array. Return its name: the label, with # and a number if that is taken."""
        if not container.can_hold(value):
            raise ValueError(f"a file cannot hold an array of type {value.dtype}")
        free = label not in ("", "__metadata__") and "#" not in label and label not in self.arrays
        name = label if free else f"{label}#{len(self.arrays)}"
        self.arrays[name] = value
        return name

    def variable(self, x: Variable) -> str:
        """Add a variable's value, once. Return the name of the array."""
        if x not in self.variables:
            value = x.array if x.array.dtype == x.dtype else x.numpy()
            self.variables[x] = self.array(value, x.name)
        return self.variables[x]

    def encode(self, value: Any) -> Any:
        """Return a value as plain data. What JSON lacks becomes an object with one $ key."""
        match value := self._stand_ins.get(id(value), value):
            case np.number() | np.bool_():
                return self.encode(value.item())
            case float() if not math.isfinite(value):
                return {"$float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return list(map(self.encode, value))
            case tuple() if type(value) is tuple:
                return {"$tuple": list(map(self.encode, value))}
            case dict():
                return self._encode_dict(value)
            case np.ndarray():
                return {"$array": self.array(value)}
            case Variable():
                return {"$variable": [self.variable(value), value.trainable]}
            case datetime.date():
                kind = "$datetime" if isinstance(value, datetime.datetime) else "$date"
                return {kind: value.isoformat()}
            case FunctionLoss():
                return self.encode(value.fn)
            case config.Configurable():
                return {"$object": self._number(value)}
        is_number_type = isinstance(value, type) and issubclass(value, np.number)
        if is_number_type or isinstance(value, np.dtype):
            return np.dtype(value).name
        return self._name(value)

    def _encode_dict(self, value: dict[Any, Any]) -> Any:
        if "class_name" in value:
            return self.encode(config.deserialize(value))
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        return {"$dict": self.encode(list(map(list, value.items())))}

    def _number(self, thing: config.Configurable) -> int:
        if id(thing) not in self._numbers:
            try:
                settings = self.encode(config.verbatim_config(thing))
            except ValueError as error:
                name = f" {thing.name!r}" if hasattr(thing, "name") else ""
                raise ValueError(f"{type(thing).__name__}{name}: {error}") from error
            self._numbers[id(thing)] = len(self.objects)
            self.objects.append(thing)
            self.entries.append({"class": self._name(type(thing)), "config": settings})
        return self._numbers[id(thing)]

    def _name(self, thing: Any) -> dict[str, str]:
        name = getattr(thing, "__name__", "") if callable(thing) else ""
        if name == "<lambda>":
            raise ValueError("a lambda has no name to be loaded by. Define the function with def.")
        if not name:
            raise ValueError(
                f"a file cannot hold {thing!r}. It takes numbers, strings, arrays, named functions "
                "and pynet's kinds of object, also in lists, tuples and dicts."
            )
        if thing in _NAMES:
            return {"$built_in": _NAMES[thing]}
        name = config.registered_name(thing)
        if self.custom_objects.setdefault(name, thing) != thing:
            raise ValueError(f"two different classes or functions are both named {name!r}")
        return {"$custom": name}


class Decoder:
    """Undoes an Encoder. An object is made when it is first needed, and only once."""

    def __init__(
        self,
        entries: list[dict[str, Any]],
        arrays: Mapping[str, Array],
        make_model: Callable[..., Any] | None = None,
    ) -> None:
        """`make_model` takes the place of `from_config` for functional models of older files."""
        _check_references(entries)
        self._make_model = make_model
        self._entries, self.arrays = entries, arrays
        self.objects: dict[int, Any] = {}
        self.variables: dict[str, Variable] = {}
        """By the name of the array that each is to hold."""

    def register(self, variable: Variable, name: str) -> None:
        """Note the one variable that is to hold an array."""
        if variable.dtype != (dtype := self.arrays[name].dtype.name):
            raise ValueError(f"{name!r} is {dtype}, but its layer makes it {variable.dtype}")
        if self.variables.setdefault(name, variable) is not variable:
            raise ValueError(
                f"{name!r} is shared in a way that the configs don't tell. Give a constructor the "
                "layer that owns a weight, rather than the weight."
            )

    def fill(self) -> None:
        """Give each variable the value of its array."""
        for name, variable in self.variables.items():
            variable.assign(self.arrays[name])

    def decode(self, data: Any) -> Any:
        """Return the value that some plain data stands for."""
        match data:
            case list():
                return list(map(self.decode, data))
            case {"$object": number}:
                return self._object(number)
            case {"$tuple": items}:
                return tuple(self.decode(items))
            case {"$array": name}:
                _restoring.claim(self.arrays[name].size, f"another use of array {name!r}")
                return self.arrays[name].copy()
            case {"$variable": [name, trainable]}:
                if name not in self.variables:
                    value, label = self.arrays[name], label_of(name)
                    self.register(Variable(value, trainable=trainable, name=label), name)
                return self.variables[name]
            case {"$float": text}:
                return float(text)
            case {"$date": text}:
                return datetime.date.fromisoformat(text)
            case {"$datetime": text}:
                return datetime.datetime.fromisoformat(text)
            case {"$built_in": name}:
                return _found(_BUILT_IN.get(name), f"this release of pynet has no {name}")
            case {"$custom": name}:
                short = config.without_package(name)
                advice = f"pass custom_objects={{{short!r}: {short}}}"
                return _found(config.custom_object(name), f"it needs your own {name}: {advice}")
            case dict():
                return self._decode_dict(data)
        return data

    def _decode_dict(self, data: dict[str, Any]) -> dict[Any, Any]:
        if data.keys() != {"$dict"} and any(key.startswith("$") for key in data):
            raise ValueError(f"it holds a value of an unknown kind, with the keys {list(data)}")
        result = {self.decode(k): self.decode(v) for k, v in data.get("$dict", data.items())}
        if "class_name" in result:  # `from_config` would look it up among private classes too
            raise ValueError("it holds an object outside its list of objects")
        return result

    def _object(self, number: int) -> Any:
        if number not in self.objects:
            config.check_count("the number of an object", number, 0)
            entry = self._entries[number]
            kind = self.decode(entry["class"])
            if not (isinstance(kind, type) and issubclass(kind, config.Configurable)):
                raise ValueError(f"{kind!r} is not a class of layer, loss, optimizer or the like")
            settings = self.decode(entry["config"])
            if self._make_model and issubclass(kind, models.Model) and has_network(settings):
                self.objects[number] = self._make_model(kind, settings)
            else:
                self.objects[number] = kind.from_config(settings)
        return self.objects[number]


def label_of(name: str) -> str:
    """Return the label that `Encoder.array` made a name from."""
    return name.rpartition("#")[0] if "#" in name else name


def _found(thing: Any, complaint: str) -> Any:
    if thing is None:
        raise ValueError(complaint)
    return thing


def _check_references(entries: list[dict[str, Any]]) -> None:
    """Refuse cycles, and nesting that would overflow the stack or take for ever to trace."""
    depths: list[int] = []
    uses: list[int] = []
    for entry in entries:
        inner = _references(entry)
        if not all(type(number) is int and 0 <= number < len(uses) for number in inner):
            raise ValueError(f"object {len(uses)} refers to one that doesn't come before it")
        depths.append(1 + max((depths[number] for number in inner), default=0))
        uses.append(1 + sum(uses[number] for number in inner))
        if depths[-1] > _MOST_DEPTH:
            raise ValueError(f"its objects are nested more than {_MOST_DEPTH} deep")
        if uses[-1] > _MOST_USES:
            raise ValueError(f"its nested models unfold into more than {_MOST_USES} parts")


def _references(data: Any) -> list[Any]:
    if isinstance(data, dict):
        return [data["$object"]] if "$object" in data else _references(list(data.values()))
    return [x for item in data for x in _references(item)] if isinstance(data, list) else []
