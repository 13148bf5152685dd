"""Reads the tree of a pyarrow expression."""

import ctypes
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

SIGNS = {
    "equal": "=",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


@dataclass
class Call:
    """A pyarrow compute function. `members` is the set of an `is_in`.

    A field of a struct is a call of "nested_field_ref" on the names down to it.
    """

    name: str
    inputs: list["Node"]
    members: pa.Array = None
    options: pa.StructScalar = None


Node: TypeAlias = Call | str | pa.Scalar
"""A call, a column's name or a constant."""


def parse(expression: pc.Expression) -> Node:
    """The tree of `expression`, from its pickled form: the only view of it that pyarrow gives.

    That is an IPC file, whose metadata lists the nodes in prefix order and whose columns are the constants.
    """
    constants = pa.ipc.open_file(expression.__reduce__()[1][0]).get_batch(0)
    open_calls, path_length = [Call("", [])], 0
    for key, value in _metadata_in_order(constants.schema):
        match key:
            case "call":
                open_calls.append(Call(value, []))
            case "end":
                finished = open_calls.pop()
                open_calls[-1].inputs.append(finished)
            case "field_ref":
                open_calls[-1].inputs.append(value)
                if open_calls[-1].name == "nested_field_ref" and len(open_calls[-1].inputs) == path_length:
                    finished = open_calls.pop()
                    open_calls[-1].inputs.append(finished)
            case "nested_field_ref":
                open_calls.append(Call(key, []))
                path_length = int(value)
            case "literal":
                open_calls[-1].inputs.append(constants[int(value)][0])
            case "options":
                open_calls[-1].options = options = constants[int(value)][0]
                if open_calls[-1].name == "is_in":
                    open_calls[-1].members = options["value_set"].values
    return open_calls[0].inputs[0]


def _metadata_in_order(schema: pa.Schema) -> list[tuple[str, str]]:
    """`schema.metadata` keeps one value for each key; the C data interface has them all."""
    exported = (ctypes.c_void_p * 9)()
    schema._export_to_c(ctypes.addressof(exported))
    at: Any = exported[2]

    def read(size: int) -> bytes:
        nonlocal at
        at += size
        return ctypes.string_at(at - size, size)

    def number() -> int:
        return ctypes.c_int32.from_buffer_copy(read(4)).value

    try:
        return [(read(number()).decode(), read(number()).decode()) for _ in range(number())]
    finally:
        # Importing it is what frees it.
        pa.Schema._import_from_c(ctypes.addressof(exported))
