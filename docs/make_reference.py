"""Writes docs/reference.md from the docstrings of the public names. `make reference` runs it."""

import functools
import importlib
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from pynet.config import is_built_in

PAGE = Path(__file__).with_name("reference.md")
SUBMODULES = [
    "models", "layers", "activations", "losses", "metrics", "optimizers", "optimizers.schedules",
    "callbacks", "initializers", "regularizers", "constraints", "saving", "utils", "backend",
    "datasets", "datasets.mnist", "datasets.fashion_mnist", "parallel", "estimators", "graph",
    "ops", "ops.image", "random", "optimize", "image", "plot",
]  # fmt: skip
MODULES = [importlib.import_module(f"pynet.{name}") for name in SUBMODULES]
MODULES.append(importlib.import_module("pynet"))
# Members that lack an underscore only because other modules of pynet use them.
PLUMBING = {
    "advance", "checked_update", "claim", "compute_loss", "converted", "escape", "has_rows",
    "meaning", "meaning_for", "next_stream", "reduce", "start", "test_step", "train_step", "value",
    "values", "walk", "with_state", "zeros",
}  # fmt: skip
INTRODUCTION = """\
# Reference

Every public name, from its docstring. `make reference` writes this page.

The examples follow `import numpy as np` and `import pynet`. A class lists only the members that it
adds to its base, such as `Layer` or `Optimizer`, which also takes its `**kwargs`.
"""


@functools.cache
def public_names(module: ModuleType) -> dict[str, Any]:
    """Return the classes and then the functions that a module offers."""
    own = [
        name
        for name, thing in vars(module).items()
        if name[0] != "_" and getattr(thing, "__module__", None) == module.__name__
    ]
    things = {name: getattr(module, name) for name in getattr(module, "__all__", own)}
    wanted = [name for name, x in things.items() if inspect.isclass(x) or inspect.isfunction(x)]
    wanted.sort(key=lambda name: (not inspect.isclass(things[name]), name.lower()))
    return {name: things[name] for name in wanted}


def split_ancestry(cls: type) -> tuple[list[type], type]:
    """Return a class with the private bases that it is made of, and the base that it extends."""
    public = {thing for module in MODULES for thing in public_names(module).values()}
    base = next(b for b in cls.__mro__[1:] if b in public or not is_built_in(b))
    return [b for b in cls.__mro__ if b not in base.__mro__ and is_built_in(b)], base


def members(cls: type) -> dict[str, Any]:
    """Return the public methods and properties that a class adds to its base."""
    parts, base = split_ancestry(cls)
    names = [name for part in parts for name in vars(part) if name[0] != "_"]
    added = {name: getattr(cls, name) for name in names if not hasattr(base, name)}
    return {name: x for name, x in added.items() if name not in PLUMBING and is_described(x)}


def is_described(member: Any) -> bool:
    """Say whether a member is a property or a method of pynet's, even in scikit-learn's wrapper."""
    if isinstance(member, property):
        return True
    return inspect.isroutine(member) and is_built_in(inspect.unwrap(member))


def parameters(function: Any) -> list[inspect.Parameter]:
    """Return a function's parameters, without `self` and without types."""
    found = inspect.signature(function).parameters.values()
    return [p.replace(annotation=p.empty) for p in found if p.name != "self"]


def constructor_parameters(cls: type) -> list[inspect.Parameter]:
    """Return a class's parameters, with those that `**kwargs` brings to its private bases."""
    parts, base = split_ancestry(cls)
    constructors = [parameters(part.__init__) for part in parts if "__init__" in vars(part)]
    if not constructors:
        return constructor_parameters(base) if is_built_in(base) else []
    result, *further = constructors
    for inherited in further:
        if not result or result[-1].kind != inspect.Parameter.VAR_KEYWORD:
            break
        taken = {p.name for p in result} | set(getattr(cls, "_argument_aliases", ()))
        optional = [p for p in inherited if p.name not in taken and p.default is not p.empty]
        rest = [p for p in inherited if p.kind == p.VAR_KEYWORD]
        result[-1:] = [p.replace(kind=p.KEYWORD_ONLY) for p in optional] + rest
    return result


def signature(thing: Any) -> str:
    """Return the parameters and their defaults, as code. A property has none."""
    if isinstance(thing, property):
        return ""
    found = constructor_parameters(thing) if inspect.isclass(thing) else parameters(thing)
    text = re.sub(r"<[\w -]*function (\w+).*?>", r"\1", str(inspect.Signature(found)))
    return "`" + text.replace("'", '"') + "`"


def description(thing: Any) -> str:
    """Return a docstring as Markdown: a line for each paragraph, and its examples fenced."""
    # A class must not borrow its base's docstring, as a method may.
    docstring = thing.__doc__ if inspect.isclass(thing) else inspect.getdoc(thing)
    if not docstring:
        raise ValueError(f"{thing} has no docstring")
    paragraphs = [
        f"```pycon\n{text}\n```" if text.startswith(">>>") else text.replace("\n", " ")
        for text in inspect.cleandoc(docstring).split("\n\n")
    ]
    return "\n\n".join(paragraphs)


def entries(things: dict[str, Any]) -> Iterator[str]:
    """Yield an item of a list for each thing, with its aliases and its members."""
    names_of = defaultdict(list)
    for name, thing in things.items():
        names_of[thing].append(name)
    for thing, names in names_of.items():
        own_name = (thing.fget if isinstance(thing, property) else thing).__name__
        name, *aliases = sorted(names, key=lambda name: name != own_name)
        also = f", also {listed(aliases)}" if aliases else ""
        head = f"**`{name}`**{signature(thing)}{also}: {description(thing)}"
        inner = entries(members(thing)) if inspect.isclass(thing) else []
        yield "- " + textwrap.indent("\n".join([head, *inner]), "  ").lstrip()


def sections() -> Iterator[str]:
    """Yield a section for each module. What several offer is described in the first."""
    homes: dict[Any, ModuleType] = {}
    for module in MODULES:
        by_home: dict[ModuleType, dict[str, Any]] = defaultdict(dict)
        for name, thing in public_names(module).items():
            by_home[homes.setdefault(thing, module)][name] = thing
        items = list(entries(by_home.pop(module)))
        items += [f"- As in {link(home)}: {listed(names)}" for home, names in by_home.items()]
        yield "\n\n".join([f"## {module.__name__}", description(module), "\n".join(items)])


def listed(names: Any) -> str:
    """Return names as code, with commas between them."""
    return ", ".join(f"`{name}`" for name in names)


def link(module: ModuleType) -> str:
    """Return a link to a module's section."""
    return f"[{module.__name__.removeprefix('pynet.')}](#{module.__name__.replace('.', '')})"


def page() -> str:
    """Return the whole reference."""
    contents = " · ".join(map(link, MODULES))
    return "\n\n".join([f"{INTRODUCTION}\n{contents}", *sections()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
