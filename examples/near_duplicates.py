"""Finds every pair of near-duplicate images, by searching for all their perceptual hashes in batches.

Usage: python near_duplicates.py
"""

import tempfile
from pathlib import Path

import numpy as np

import pilum

IMAGES, COPIES = 20_000, 200
MOST_BITS = 8
"""Two hashes that differ in at most this many of their 64 bits are of one picture."""


def difference_hashes(images: np.ndarray) -> np.ndarray:
    """For thumbnails of 8 by 9 pixels, one bit for whether each pixel is brighter than the next."""
    return np.packbits((images[:, :, :-1] > images[:, :, 1:]).reshape(len(images), -1), axis=1)


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    originals = rng.random((IMAGES, 8, 9))
    copies = 0.8 * originals[:COPIES] + rng.normal(0, 0.01, (COPIES, 8, 9))
    hashes = difference_hashes(np.concatenate([originals, copies]))
    table = pilum.write({"id": np.arange(len(hashes)), "hash": hashes}, folder / "images")

    pairs: list[tuple[int, int]] = []
    for batch in table.scan(batch_size=4096):
        ids = batch["id"].to_numpy()
        # The distance bounds the result, so k need not.
        hits = table.search(
            "hash", batch["hash"], len(table), metric="hamming", max_distance=MOST_BITS, columns="id"
        )
        found = zip(ids[hits["_query"].to_numpy()].tolist(), hits["id"].to_pylist(), strict=True)
        pairs += [(first, second) for first, second in found if first < second]

    assert {(id, IMAGES + id) for id in range(COPIES)} <= set(pairs)
    table.delete(pilum.col("id").isin([second for _, second in pairs]))
    print(f"{len(pairs)} pairs among {len(hashes):,} images; {len(table):,} are left")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
