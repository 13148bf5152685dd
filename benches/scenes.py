"""Synthetic driving scenes for the benchmarks, and Lance's quickest setting for a recall."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

RECALL = 0.95
_BATCH_ROWS, _DIMENSION, _LATENT = 250_000, 128, 24


def batches(source: str, start: int = 0, stop: int | None = None) -> pa.RecordBatchReader:
    """Rows `start` to `stop` of `source`: a number of rows to make, or an Arrow file of these columns."""
    if not source.isdigit():
        return pa.ipc.open_file(pa.memory_map(source)).read_all()[start:stop].to_reader()
    stop = int(source) if stop is None else stop

    def made() -> Iterator[pa.RecordBatch]:
        for first in range(start - start % _BATCH_ROWS, stop, _BATCH_ROWS):
            yield _made(first, _BATCH_ROWS)[max(0, start - first) : stop - first]

    return pa.RecordBatchReader.from_batches(_made(0, 1).schema, made())


def _made(first: int, rows: int) -> pa.RecordBatch:
    """Vectors lie in overlapping clusters near a subspace, as embeddings do."""
    shared, rng = np.random.default_rng(0), np.random.default_rng(first + 1)
    centres = shared.standard_normal((1000, _LATENT), np.float32)
    basis = shared.standard_normal((_LATENT, _DIMENSION), np.float32)
    latent = (
        centres[rng.integers(0, len(centres), rows)] + rng.standard_normal((rows, _LATENT), np.float32) / 2
    )
    vectors = latent @ basis + rng.random((rows, _DIMENSION), np.float32)
    ids, vehicles = np.arange(first, first + rows), pa.array(["sedan", "suv", "truck", "bus", "van"])
    return pa.record_batch(
        {
            "id": ids,
            "device": rng.integers(0, 1000, rows, np.int32),
            "time": pa.array(1_700_000_000_000 + rng.integers(0, 31 * 10**9, rows), pa.timestamp("ms")),
            "vehicle": vehicles.take(rng.choice(5, rows, p=[0.4, 0.3, 0.15, 0.1, 0.05])),
            "lat": rng.uniform(30, 40, rows).round(6),
            "lon": rng.uniform(110, 120, rows).round(6),
            "uri": [f"s3://fleet/clips/{id * 2654435761 % 2**32:08x}/{id}.mp4" for id in ids.tolist()],
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), _DIMENSION),
        }
    )


def queries_near(rows: pa.Table) -> np.ndarray:
    """A query near each row's vector."""
    vectors = np.stack(rows["vector"].to_numpy())
    return vectors + np.random.default_rng(0).standard_normal(vectors.shape, np.float32) * vectors.std() / 10


def recall_of(found: Iterable[pa.Table], truth: Iterable[pa.Table]) -> float:
    return statistics.mean(
        np.isin(want["id"], got["id"]).mean() for got, want in zip(found, truth, strict=True)
    )


def lance_settings(recall_with: Callable[[dict], float]) -> list[dict]:
    """The fewest probes that reach the recall: with no re-ranking, and with the least that is enough."""
    found = []
    for depth in (None, 2, 5):
        before = 0.0
        for probes in (2**power for power in range(11)):
            reached = recall_with(setting := {"nprobes": probes, "refine_factor": depth})
            if reached >= RECALL:
                found.append(setting)
            if reached >= RECALL or 0.3 < reached < before + 0.002:
                break
            before = reached
        if found and depth:
            break
    return found


def milliseconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return (time.perf_counter() - start) * 1e3
