"""A seeded shuffle of any number of rows, in constant memory."""

import hashlib

import numpy as np

_ROUNDS = 6
# Below this, a Feistel network has too few states to shuffle evenly.
_LEAST_BITS = 8


class Permutation:
    """A Feistel network over the next power of two, walked again wherever it lands past the end."""

    def __init__(self, size: int, seed: int, epoch: int | str) -> None:
        self._size = size
        self._bits = max(_LEAST_BITS, (size - 1).bit_length())
        digest = hashlib.blake2b(f"{seed} {epoch}".encode(), digest_size=8 * _ROUNDS).digest()
        self._keys = np.frombuffer(digest, "<u8")

    def at(self, slots: np.ndarray) -> np.ndarray:
        """The row in each slot. Slots are below the size."""
        rows = self._scramble(slots.astype(np.uint64))
        outside = np.flatnonzero(rows >= self._size)
        while len(outside):
            rows[outside] = again = self._scramble(rows[outside])
            outside = outside[again >= self._size]
        return rows

    def _scramble(self, values: np.ndarray) -> np.ndarray:
        left_bits, right_bits = self._bits // 2, self._bits - self._bits // 2
        left, right = values >> right_bits, values & ((1 << right_bits) - 1)
        for key in self._keys:
            mixed = (right ^ key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> 32)) * np.uint64(0xD6E8FEB86659FD93)
            left, right = right, left ^ (mixed >> (64 - left_bits))
            left_bits, right_bits = right_bits, left_bits
        scrambled: np.ndarray = (left << right_bits) | right
        return scrambled
