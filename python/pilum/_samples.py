"""What a training dataset draws from: rows, token lists packed to one length, or a mixture of those."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from pilum import _pilum
from pilum._errors import InvalidInput
from pilum._pilum import call, col
from pilum._shuffle import Permutation
from pilum._table import Source, pinned
from pilum._view import Outputs, Where

Numbers: TypeAlias = Sequence[int] | np.ndarray


class Samples(abc.ABC):
    """Samples that are numbered from 0, and can be read in any order."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def read(self, numbers: Numbers, epoch: int = 0) -> pa.Table:
        """The samples with these numbers, in that order."""

    @abc.abstractmethod
    def share_cache(self, processes: int) -> None:
        """Cuts the default cache down to one process's share."""


def samples_of(source: Source | Samples, columns: Outputs = None, filter: Where = None) -> Samples:
    if not isinstance(source, Samples):
        return Rows(source, columns, filter)
    if columns is not None or filter is not None:
        raise InvalidInput(f"a {type(source).__name__} has its own columns and filter: give them there")
    return source


class Rows(Samples):
    """Some columns of the rows that pass a filter, at the version that a table or its path has now."""

    def __init__(self, table: Source, columns: Outputs = None, filter: Where = None) -> None:
        self._table, self._columns = pinned(table), columns
        self._ids = None if filter is None else self._table.to_arrow(["_rowid"], filter)[0].to_numpy()
        # A wrong column fails here, not in a worker.
        self._table.take([], columns)

    def __len__(self) -> int:
        return len(self._table if self._ids is None else self._ids)

    def share_cache(self, processes: int) -> None:
        _pilum.share_cache(self._table._handle, processes)

    def read(self, numbers: Numbers, epoch: int = 0) -> pa.Table:
        if self._ids is None:
            return self._table.take(numbers, self._columns)
        return self._table.take_ids(self._ids[numbers], self._columns)


class Packed(Samples):
    """A column of token lists, shuffled, joined end to end and cut into sequences of one length.

    A sample has the tokens under the column's name, and `position_ids`, which count from 0 in each document
    and each sequence. Nothing is padded: the last tokens, which fill no sequence, are left out.

    Args:
        table: A table or its path. It keeps to the version that it has now.
        column: Lists of integers. Those that are null or empty are passed over.
        length: The tokens in a sequence.
        separator: A token to put after each document.
        filter: Only the rows that pass are packed.
        seed: Decides which documents follow one another. The same on every rank.
    """

    def __init__(
        self,
        table: Source,
        column: str,
        length: int,
        *,
        separator: int | None = None,
        filter: Where = None,
        seed: int = 0,
    ) -> None:
        if length < 1:
            raise InvalidInput(f"length must be at least 1, not {length}")
        self._table, self._column = pinned(table), column
        self._length, self._separator = length, separator
        kind = self._table.take([], {"tokens": col(column)}).schema[0].type
        if not (pa.types.is_nested(kind) and pa.types.is_integer(getattr(kind, "value_type", kind))):
            raise InvalidInput(f"only lists of integers can be packed, and {column!r} is {kind}")
        found = self._table.to_arrow({"id": col("_rowid"), "size": call("len", col(column))}, filter)
        sizes = found["size"].fill_null(0).to_numpy().astype(np.int64)
        kept = np.flatnonzero(sizes)
        order = kept[Permutation(len(kept), seed, "documents").at(np.arange(len(kept)))]
        self._ids = found["id"].to_numpy()[order]
        # Where each document starts among all the tokens, and where the last ends.
        self._starts = np.concatenate([[0], np.cumsum(sizes[order] + (separator is not None))])

    def __len__(self) -> int:
        return int(self._starts[-1]) // self._length

    def share_cache(self, processes: int) -> None:
        _pilum.share_cache(self._table._handle, processes)

    def read(self, numbers: Numbers, epoch: int = 0) -> pa.Table:
        first = np.asarray(numbers, np.int64) * self._length
        if len(first) and not 0 <= first.min() <= first.max() < len(self) * self._length:
            raise InvalidInput(f"a sequence's number is out of range: there are {len(self)}")
        # A piece is the part of one document that lies in one sequence.
        first_document = np.searchsorted(self._starts, first, "right") - 1
        counts = np.searchsorted(self._starts, first + self._length, "left") - first_document
        documents = np.repeat(first_document, counts) + _counting(counts)
        first = np.repeat(first, counts)
        starts = np.maximum(self._starts[documents], first)
        sizes = np.minimum(self._starts[documents + 1], first + self._length) - starts

        distinct, which = np.unique(documents, return_inverse=True)
        tokens, offsets = self._tokens_of(distinct)
        positions = _counting(sizes)
        packed = tokens[np.repeat(offsets[which] + starts - self._starts[documents], sizes) + positions]
        columns = {self._column: packed.astype(np.int64, copy=False), "position_ids": positions}
        return pa.table(
            {name: pa.FixedSizeListArray.from_arrays(flat, self._length) for name, flat in columns.items()}
        )

    def _tokens_of(self, documents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their tokens end to end, with separators, and where each starts."""
        lists = self._table.take_ids(self._ids[documents], {"tokens": col(self._column)})[0]
        flat = lists.combine_chunks().flatten()
        if flat.null_count:
            raise InvalidInput(f"column {self._column!r} has a null among its tokens")
        tokens = flat.to_numpy()
        sizes = self._starts[documents + 1] - self._starts[documents]
        ends = np.cumsum(sizes)
        if self._separator is not None:
            tokens = np.insert(tokens.astype(np.int64), ends - np.arange(1, len(ends) + 1), self._separator)
        return tokens, ends - sizes


def _counting(counts: np.ndarray) -> np.ndarray:
    """`range(count)` for each of `counts`, end to end."""
    numbers: np.ndarray = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return numbers


class Mixture(Samples):
    """Samples from several sources, in exact proportions.

    A source with too few samples for its share repeats them evenly. One with too many gives a random part in
    each epoch, and no sample twice before it has given them all.

    Args:
        sources: Tables, their paths, `Rows` or `Packed`, with the same columns.
        weights: Each one's share of the samples, in any unit.
        samples: The samples in an epoch; by default as many as the sources with a share have together.
        source_column: The name for a column that holds each sample's place in `sources`.
        seed: Decides which part a source gives. The same on every rank.
    """

    def __init__(
        self,
        sources: Sequence[Source | Samples],
        weights: Sequence[float],
        *,
        samples: int | None = None,
        source_column: str | None = None,
        seed: int = 0,
    ) -> None:
        if len(sources) != len(weights):
            raise InvalidInput(f"there are {len(sources)} sources and {len(weights)} weights")
        if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
            raise InvalidInput("weights must be finite and not negative, and one must be over 0")
        self._sources = [samples_of(source) for source in sources]
        self._source_column, self._seed = source_column, seed
        for place, (source, weight) in enumerate(zip(self._sources, weights, strict=True)):
            if weight and not len(source):
                raise InvalidInput(f"source {place} has a weight and no samples")
        if samples is None:
            samples = sum(
                len(source) for source, weight in zip(self._sources, weights, strict=True) if weight
            )
        if samples < 0:
            raise InvalidInput(f"samples cannot be {samples}")
        # Rounding the running total keeps each share within one sample, and their sum exact.
        shares = np.cumsum([0.0, *weights])
        self._starts = np.rint(shares / shares[-1] * samples).astype(np.int64)
        self._schema = _common_schema([source.read([]).schema for source in self._sources])
        if source_column in self._schema.names:
            raise InvalidInput(f"the sources have a column {source_column!r} already")

    def __len__(self) -> int:
        return int(self._starts[-1])

    def share_cache(self, processes: int) -> None:
        for source in self._sources:
            source.share_cache(processes)

    def read(self, numbers: Numbers, epoch: int = 0) -> pa.Table:
        numbers = np.asarray(numbers, np.int64)
        if len(numbers) and not 0 <= numbers.min() <= numbers.max() < len(self):
            raise InvalidInput(f"a sample's number is out of range: there are {len(self)}")
        places = np.searchsorted(self._starts, numbers, "right") - 1
        parts = [self._read_from(place, numbers[places == place], epoch) for place in np.unique(places)]
        if len(parts) > 1:
            rows = pa.concat_tables(parts).take(np.argsort(np.argsort(places, kind="stable")))
        else:
            rows = parts[0] if parts else self._schema.empty_table()
        return rows if self._source_column is None else rows.append_column(self._source_column, [places])

    def _read_from(self, place: int, numbers: np.ndarray, epoch: int) -> pa.Table:
        source = self._sources[place]
        start, end = self._starts[place : place + 2].tolist()
        # Each epoch goes on where the last stopped, round and round one shuffle of the source.
        slots = (numbers - start + epoch * (end - start) % len(source)) % len(source)
        rows = source.read(Permutation(len(source), self._seed, f"source {place}").at(slots), epoch)
        return rows if rows.schema == self._schema else rows.select(self._schema.names).cast(self._schema)


def _common_schema(schemas: list[pa.Schema]) -> pa.Schema:
    for place, schema in enumerate(schemas):
        if set(schema.names) != set(schemas[0].names):
            raise InvalidInput(
                f"source {place} has the columns {schema.names}, and source 0 has {schemas[0].names}; "
                "choose the same ones with `Rows`"
            )
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InvalidInput(f"the sources' columns differ in type: {error}") from None
