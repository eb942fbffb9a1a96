"""The error for a name that a public module lacks, which points to the nearest thing it has."""

import functools
import opcode
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import NoReturn

# What does the job of a Keras name, where no likeness of spelling leads to it.
_COUNTERPARTS = {
    "Function": "backend.function",
    "KerasTensor": "graph.Tensor",
    "TensorBoard": "callbacks.CSVLogger",
    "applications": "models.load_model",
    "numpy": "ops",
    "plot_model": "plot.diagram",
}
_ABSENT = "What Keras has and pynet lacks is in docs/keras.md."
_STEM = 3  # the letters that the names of a family start with, as argmax and argsort do
_MOST_SUGGESTIONS = 3

_modules: list[ModuleType] = []


def explain_in(*paths: str) -> None:
    """Give these modules, and those that they offer, a `__getattr__` that raises this error.

    Type checkers don't see it, and so still report a name that is unknown.
    """
    for path in paths:
        names = vars(module := sys.modules[path])
        names.setdefault("__getattr__", functools.partial(refuse, path))
        _modules.append(module)
        offered = map(names.get, names.get("__all__", ()))
        explain_in(*(x.__name__ for x in offered if isinstance(x, ModuleType)))


def refuse(path: str, name: str, depth: int = 1) -> NoReturn:
    """Raise the error for a name that the code `depth` calls above has asked of a module."""
    message = f"module {path!r} has no attribute {name!r}"
    # Python and its tools probe for private names, and for submodules that are being imported.
    if name.startswith("_") or f"{path}.{name}" in sys.modules:
        raise AttributeError(message)
    message += f". {_advice(sys.modules[path], name)} {_ABSENT}"
    # `from module import name` would put an ImportError of its own in an AttributeError's place.
    asker = sys._getframe(depth - 1).f_back
    if asker and asker.f_code.co_code[asker.f_lasti] == opcode.opmap["IMPORT_FROM"]:
        raise ImportError(message, name=path)
    raise AttributeError(message, name=name)  # with a name, Python adds no guess of its own


def _advice(module: ModuleType, name: str) -> str:
    if nearest := next(_stand_ins(module, name), None) or " or ".join(_alike(module, name)):
        return f"The nearest thing is {nearest}."
    family = module.__name__.rpartition(".")[2]  # as "losses" holds the base class Loss
    for base in _offered(module) if name[:1].isupper() else ():
        if family in (f"{base.lower()}s", f"{base.lower()}es"):
            return f"You can write it as a subclass of {module.__name__}.{base}."
    return "It has nothing like it."


def _offered(module: ModuleType) -> list[str]:
    """Return a module's public names, with any submodules that are yet to be loaded."""
    names = vars(module)
    own = (name for name, x in names.items() if getattr(x, "__module__", "") == module.__name__)
    listed = [*names.get("__all__", own), *names.get("_LOADED_ON_FIRST_USE", ())]
    return sorted(name for name in listed if not name.startswith("_"))


def _stand_ins(module: ModuleType, name: str) -> Iterator[str]:
    """Yield a name's counterpart, and then the name in other letter cases and in other modules."""
    if name in _COUNTERPARTS:
        yield f"pynet.{_COUNTERPARTS[name]}"
    yield from (f"{module.__name__}.{x}" for x in _offered(module) if x.lower() == name.lower())
    yield from (f"{other.__name__}.{name}" for other in _modules if name in _offered(other))


def _alike(module: ModuleType, name: str) -> list[str]:
    """Return the names of a module that are spelled most like this one."""
    import difflib  # only an error pays for loading it

    offered = _offered(module)
    close = difflib.get_close_matches(name, offered, _MOST_SUGGESTIONS, 0.7)
    family = [x for x in offered if x[:_STEM] == name[:_STEM]]
    found = close or difflib.get_close_matches(name, family, _MOST_SUGGESTIONS, 0)
    return [f"{module.__name__}.{x}" for x in found]
