"""Merges short runs of elementwise instructions into single ones, to make fewer passes."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pynet.ir.rewriting import Uses
from pynet.ir.tensor import Tensor


class Operation(NamedTuple):
    """One instruction, which computes `result` in the stored type `dtype`."""

    opcode: str
    dtype: str
    result: Tensor
    arguments: tuple[Tensor, ...]


# The formula of each merged opcode in csrc/kernels/opcodes.h, larger ones first.
_FORMULAS: dict[str, tuple[Any, ...]] = {
    "subtract_scaled_quotient": (
        "subtract",
        "e",
        ("multiply", "a", ("divide", "b", ("add", ("sqrt", "c"), "d"))),
    ),
    "add_scaled_excess": ("add", ("multiply", "a", ("subtract", ("multiply", "b", "c"), "d")), "e"),
    "add_scaled_difference": ("add", ("multiply", "a", ("subtract", "b", "c")), "d"),
    "add_products": ("add", ("multiply", "a", "b"), ("multiply", "c", "d")),
    "multiply_add": ("add", ("multiply", "a", "b"), "c"),
    "subtract_product": ("subtract", "c", ("multiply", "a", "b")),
    "multiply_subtract": ("subtract", ("multiply", "a", "b"), "c"),
    "scale_difference": ("multiply", ("subtract", "a", "b"), "c"),
    "divide_by_root_plus": ("divide", "a", ("add", ("sqrt", "b"), "c")),
    "divide_by_root_of_sum": ("divide", "a", ("sqrt", ("add", "b", "c"))),
}

_Match = tuple[dict[str, Tensor], list[Tensor]]
"""The tensor for each letter of a formula, and the intermediate results that it swallows."""


def _matches(
    formula: tuple[Any, ...], one: Operation, inner: Mapping[Tensor, Operation]
) -> Iterator[_Match]:
    opcode, *operands = formula
    if opcode != one.opcode:
        return
    for arguments in [one.arguments, one.arguments[::-1]][: 1 + (opcode in ("add", "multiply"))]:
        letters, swallowed = {}, []
        for operand, x in zip(operands, arguments, strict=True):
            if isinstance(operand, str):
                letters[operand] = x
            elif x in inner and (found := next(_matches(operand, inner[x], inner), None)):
                letters |= found[0]
                swallowed += [x, *found[1]]
            else:
                break
        else:
            yield letters, swallowed


def merge_operations(operations: list[Operation], uses: Uses) -> list[Operation]:
    """Return equivalent operations. Only a result that is used once can vanish into its user."""
    inner = {one.result: one for one in operations if uses[one.result] == 1}
    merged: list[Operation] = []
    gone: set[Tensor] = set()
    for one in reversed(operations):
        if one.result in gone:
            continue
        for opcode, formula in _FORMULAS.items():
            if formula[0] == one.opcode and (found := next(_matches(formula, one, inner), None)):
                letters, swallowed = found
                gone.update(swallowed)
                one = one._replace(
                    opcode=opcode, arguments=tuple(letters[k] for k in sorted(letters))
                )
                break
        merged.append(one)
    return merged[::-1]
