"""One fully shuffled DataLoader epoch on pilum, Lance and Parquet.

Usage: python benches/data_loader.py [ROWS]   (100,000 by default)

Lance and Parquet get their fastest route to the same batches: one take for each, turned into tensors by
pilum's own code. An epoch that passes five seconds is stopped, and its time scaled up. Files are warm.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
from torch.utils.data import DataLoader, Dataset

import pilum
from pilum._tensors import to_batch
from pilum.torch import MapDataset, ShuffledDataset

BATCH, MOST_SECONDS = 256, 5


class Takes(Dataset[Any]):
    """Any source with a `take`."""

    def __init__(self, source: Any, rows: int) -> None:
        self.source, self.rows = source, rows

    def __len__(self) -> int:
        return self.rows

    def __getitems__(self, indices: list[int]) -> dict[str, Any]:
        return to_batch(self.source.take(indices))


def datasets(rows: int) -> dict[str, pa.Table]:
    rng = np.random.default_rng(0)
    labelled = {"id": np.arange(rows), "label": rng.integers(0, 1000, rows)}
    vectors = pa.FixedSizeListArray.from_arrays(rng.normal(size=rows * 384).astype(np.float32), 384)
    # Random bytes stand in for compressed images.
    images = [rng.bytes(size) for size in rng.integers(2000, 6000, rows)]
    return {
        "384-d vectors": pa.table(labelled | {"x": vectors}),
        "4 KB images": pa.table(labelled | {"x": images}),
    }


def epoch_seconds(loader: DataLoader[Any], rows: int) -> float:
    seen, start = [], time.perf_counter()
    for batch in loader:
        seen.append(batch["id"].numpy().copy())
        if time.perf_counter() - start > MOST_SECONDS:
            break
    seconds, ids = time.perf_counter() - start, np.concatenate(seen)
    assert len(np.unique(ids)) == len(ids) and (len(ids) == rows or seconds > MOST_SECONDS)
    return seconds * rows / len(ids)


def compare(case: str, data: pa.Table, folder: Path) -> None:
    table = pilum.write(data, folder / "pilum")
    theirs = lance.write_dataset(data, folder / "lance")
    pq.write_table(data, folder / "parquet", row_group_size=1024)
    parquet = pyarrow.dataset.dataset(folder / "parquet")
    whole = {"batch_size": BATCH, "shuffle": True, "collate_fn": lambda batch: batch}
    loaders = {
        "pilum shuffled": DataLoader(ShuffledDataset(table, BATCH), None),
        "pilum map": DataLoader(MapDataset(table), BATCH, shuffle=True),
        "lance": DataLoader(Takes(theirs, len(data)), **whole),
        "parquet": DataLoader(Takes(parquet, len(data)), **whole),
    }
    seconds = {}
    for name, loader in loaders.items():
        first = epoch_seconds(loader, len(data))
        seconds[name] = first if first > MOST_SECONDS else epoch_seconds(loader, len(data))
    cells = "  ".join(f"{name} {cost:.3g} s" for name, cost in seconds.items())
    print(f"{case:<14} {cells}  {seconds['lance'] / seconds['pilum shuffled']:.1f}x Lance", flush=True)


if __name__ == "__main__":
    for name, data in datasets(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000).items():
        with tempfile.TemporaryDirectory() as temporary:
            compare(name, data, Path(temporary))
