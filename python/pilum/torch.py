"""PyTorch datasets that read each batch with one take.

A batch is a dict of columns. Numbers, booleans, times and vectors are tensors, a struct is a dict, and
anything else is a list of Python values.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
import torch.distributed
from torch.utils.data import Dataset, IterableDataset, default_collate, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from pilum._errors import InvalidInput
from pilum._samples import Mixture, Numbers, Packed, Rows, Samples, samples_of
from pilum._shuffle import Permutation
from pilum._table import Source
from pilum._tensors import Batch, to_batch
from pilum._view import Outputs, Where

__all__ = ["MapDataset", "Mixture", "Packed", "Rows", "ShuffledDataset"]

Transform: TypeAlias = Callable[[Batch], Batch]

# The shuffle is worked out for about this many rows at a time.
_ROWS_PER_DRAW = 1 << 15


class _Batches:
    """Reads samples as tensors, and transforms them."""

    def __init__(self, samples: Samples, transform: Transform | None) -> None:
        self._samples, self._transform = samples, transform
        self._has_shared_cache = False

    def __len__(self) -> int:
        return len(self._samples)

    def read(self, numbers: Numbers, epoch: int = 0) -> Batch:
        if not self._has_shared_cache and (worker := get_worker_info()) is not None:
            # `torchrun` starts a rank for each GPU of the machine, and each has its workers.
            self._samples.share_cache(worker.num_workers * int(os.environ.get("LOCAL_WORLD_SIZE") or 1))
            self._has_shared_cache = True
        batch = to_batch(self._samples.read(numbers, epoch))
        return batch if self._transform is None else self._transform(batch)


class MapDataset(Dataset[dict[str, Any]]):
    """A map-style dataset, for any sampler. A `DataLoader` reads each of its batches with one take.

    Args:
        table: A table or its path, whose version the dataset keeps to; or a `Mixture` or `Packed`.
        columns: The columns to read; all by default.
        filter: Only the rows that pass are in the dataset.
        transform: Turns each batch, a dict of columns, into another, in the loader's workers.
    """

    def __init__(
        self,
        table: Source | Samples,
        columns: Outputs = None,
        filter: Where = None,
        transform: Transform | None = None,
    ) -> None:
        self._rows = _Batches(samples_of(table, columns, filter), transform)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        # The range counts from the end, and raises the IndexError that ends a `for` loop.
        return _row_of(self._rows.read([range(len(self))[index]]), 0)

    def __getitems__(self, indices: list[int]) -> Sequence[dict[str, Any]]:
        return _Samples(self._rows.read(indices), len(indices))


class _Sample(dict[str, Any]):
    """A row of `_Samples`. PyTorch picks a collate function by the type of a batch's first row."""


class _Samples(Sequence[dict[str, Any]]):
    """A batch that a custom `collate_fn` sees as rows, and that the default one takes whole."""

    def __init__(self, batch: Batch, count: int) -> None:
        self.batch, self._rows = batch, range(count)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in self._rows[index]]
        return _Sample(_row_of(self.batch, self._rows[index]))


def _row_of(batch: Batch, row: int) -> dict[str, Any]:
    return {
        name: _row_of(cells, row) if isinstance(cells, dict) else cells[row] for name, cells in batch.items()
    }


def _collate(samples: Sequence[_Sample], *, collate_fn_map: Any = None) -> Any:
    return samples.batch if isinstance(samples, _Samples) else default_collate([dict(row) for row in samples])


default_collate_fn_map[_Sample] = _collate


class _Shard(NamedTuple):
    """`rank` is None where only the number of shards is known yet."""

    rank: int | None
    world_size: int

    @staticmethod
    def of_group() -> "_Shard | None":
        group = torch.distributed
        is_joined = group.is_available() and group.is_initialized()
        return _Shard(group.get_rank(), group.get_world_size()) if is_joined else None

    @staticmethod
    def of_environment() -> "_Shard":
        count = max(1, int(os.environ.get("WORLD_SIZE") or 1))
        rank = os.environ.get("RANK") if count > 1 else "0"
        return _Shard(int(rank) if rank else None, count)


def _checked(shard: _Shard) -> tuple[int, int]:
    rank, count = shard
    if rank is None:
        raise InvalidInput(
            f"WORLD_SIZE is {count}, but this process has no RANK and is in no process group; call "
            "`init_process_group` first, or give rank and world_size"
        )
    if not 0 <= rank < count:
        raise InvalidInput(f"rank {rank} is not one of {count} shards, which count from 0")
    return rank, count


class ShuffledDataset(IterableDataset[Batch]):
    """Whole batches in a shuffled order. Give the `DataLoader` `batch_size=None`.

    The shuffle is over all rows, with no buffer. It depends on the seed and the epoch alone, so the
    batches and their order are the same for any number of workers.

    Args:
        table: A table or its path, whose version the dataset keeps to; or a `Mixture` or `Packed`.
        batch_size: The rows in a batch.
        columns: The columns to read; all by default.
        filter: Only the rows that pass are in the dataset.
        transform: Turns each batch, a dict of columns, into another, in the loader's workers.
        seed: The same on every rank.
        rank: This process's shard; by default its rank in `torch.distributed` or, while there is no
            process group, the `RANK` and `WORLD_SIZE` of the environment.
        world_size: The number of shards. They are equal, so each epoch leaves out up to
            `world_size - 1` rows, chosen at random.
        drop_last: Leave out a last batch that is short.
    """

    def __init__(
        self,
        table: Source | Samples,
        batch_size: int,
        columns: Outputs = None,
        filter: Where = None,
        transform: Transform | None = None,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise InvalidInput("give both rank and world_size, or neither")
        self._given = (
            None if rank is None or world_size is None else _Shard(*_checked(_Shard(rank, world_size)))
        )
        if batch_size < 1:
            raise InvalidInput(f"batch_size must be at least 1, not {batch_size}")
        self._rows = _Batches(samples_of(table, columns, filter), transform)
        self._batch_size, self._seed, self._drop_last = batch_size, seed, drop_last
        # In shared memory, so that `set_epoch` reaches persistent workers.
        self._start = torch.zeros(3, dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]

    def __len__(self) -> int:
        """The batches in a whole epoch of this shard."""
        return self._batch_count(0)

    def _batch_count(self, start: int) -> int:
        return -(-self._shard_rows(start) // self._batch_size)

    def _shard(self) -> _Shard:
        """Looked up at each use, as the process group may be made after the dataset."""
        return self._given or _Shard.of_group() or _Shard.of_environment()

    def _shard_rows(self, start: int) -> int:
        rows = (len(self._rows) - start) // self._shard().world_size
        return rows - rows % self._batch_size if self._drop_last else rows

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no group. Any other copy may well be in one of its own.
        is_for_worker = get_spawning_popen() is not None
        return self.__dict__ | {"_given": self._given or (_Shard.of_group() if is_for_worker else None)}

    def set_epoch(self, epoch: int, skip: int = 0, *, start: int = 0) -> None:
        """Chooses the order of the next pass, and where in it to resume. What is left out is not read.

        Args:
            skip: The batches that this shard has done, at the same world size and batch size.
            start: The samples that all shards have done, from `position`, at any world size and batch size.
        """
        if not 0 <= start <= len(self._rows):
            raise InvalidInput(f"cannot start at sample {start} of an epoch that has {len(self._rows)}")
        if not 0 <= skip <= self._batch_count(start):
            raise InvalidInput(f"cannot skip {skip} batches of an epoch that has {self._batch_count(start)}")
        self._start[0], self._start[1], self._start[2] = epoch, skip, start

    def position(self, batches: int) -> int:
        """The samples of the epoch that are done once each shard has had `batches` more since `set_epoch`."""
        _, skip, start = self._start.tolist()
        if not 0 <= batches <= self._batch_count(start) - skip:
            raise InvalidInput(f"this pass has {self._batch_count(start) - skip} batches, not {batches}")
        done = min((skip + batches) * self._batch_size, self._shard_rows(start))
        return int(start + done * self._shard().world_size)

    def __iter__(self) -> Iterator[Batch]:
        epoch, skip, start = self._start.tolist()
        rank, world_size = _checked(self._shard())
        shard_rows, count = self._shard_rows(start), self._batch_count(start)
        order = Permutation(len(self._rows), self._seed, epoch)
        worker = get_worker_info()
        # A loader asks its workers in turn, so dealing the batches out in turn keeps their order.
        batches = range(skip, count) if worker is None else range(skip + worker.id, count, worker.num_workers)
        size = self._batch_size
        per_draw = max(1, _ROWS_PER_DRAW // size)
        for first in range(0, len(batches), per_draw):
            slots = (np.array(batches[first : first + per_draw])[:, None] * size + np.arange(size)).ravel()
            # Shards take the slots in turn, so together they have always done a prefix of the one order.
            numbers = order.at(start + slots[slots < shard_rows] * world_size + rank)
            for at in range(0, len(numbers), size):
                yield self._rows.read(numbers[at : at + size], epoch)
