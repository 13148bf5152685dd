"""A table as a Ray Data sink."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
from ray.data.block import Block, BlockAccessor
from ray.data.datasource import Datasink, WriteResult

from pilum import _pilum
from pilum._data import to_stream


class TableSink(Datasink[tuple[int, bytes | None]]):
    """Workers stage their blocks. `staged` then has what is to be committed, in the dataset's order."""

    def __init__(self, place: Callable[[], _pilum.Place], schema: pa.Schema | None) -> None:
        self._place, self._schema = place, schema
        self.staged: list[bytes] = []

    def get_name(self) -> str:
        return "Pilum"

    def write(self, blocks: Iterable[Block], ctx: Any) -> tuple[int, bytes | None]:
        # An empty block may lack its columns.
        tables = (block.to_arrow() for block in map(BlockAccessor.for_block, blocks) if block.num_rows())
        if (first := next(tables, None)) is None:
            return ctx.task_idx, None
        rows = map(_with_vectors, itertools.chain([first], tables))
        return ctx.task_idx, self._place().stage(to_stream(rows, self._schema))

    def on_write_complete(self, write_result: WriteResult[tuple[int, bytes | None]]) -> None:
        in_order = sorted(write_result.write_returns, key=lambda result: result[0])
        self.staged = [staged for _, staged in in_order if staged]


def _with_vectors(rows: pa.Table) -> pa.Table:
    """Ray holds a NumPy matrix as a column of tensors, which is stored as `pilum.write` would the matrix."""
    for number, field in enumerate(rows.schema):
        shape: list[int] = list(getattr(field.type, "shape", ()))
        if len(shape) == 1:
            vector = pa.list_(field.type.storage_type.value_type, shape[0])
            chunks = [chunk.storage.cast(vector) for chunk in rows[number].chunks]
            rows = rows.set_column(number, field.with_type(vector), pa.chunked_array(chunks, vector))
    return rows
