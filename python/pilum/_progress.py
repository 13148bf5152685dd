"""The progress bar that the native module opens once a call has run for a second."""

import sys
from typing import Any


class Bar:
    """One line on standard error, in a terminal or a notebook, that goes when the call ends."""

    def __init__(self) -> None:
        self._is_watched = "ipykernel" in sys.modules or sys.stderr.isatty()
        self._stage: str | None = None
        self._bar: Any = None

    def update(self, stage: str, done: int, total: int) -> None:
        if not self._is_watched:
            return
        if stage != self._stage:
            from tqdm import tqdm

            self.close()
            self._stage = stage
            self._bar = tqdm(desc=stage, total=total or None, initial=done, leave=False, unit_scale=True)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
