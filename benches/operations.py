"""Times each operation through Python, Rust and the command, beside Lance where it has the operation.

Usage: python benches/operations.py [--scale FACTOR ...] [--through INTERFACE ...] [SHAPE ...]

Each shape has a usual number of rows, which the factors multiply. Each interface works on a table of its own.
A cell is milliseconds, and the most memory that a first run adds. Ratios are Lance's time over Python's.
"""

import argparse
import contextlib
import functools
import os
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
from scenes import milliseconds
from shapes import SHAPES, Shape
from workload import Operation, operations

INTERFACES = ("python", "rust", "command", "lance")
DRIVER = os.environ.get("PILUM_DRIVER", "cargo bench --quiet --features cli --bench operations --").split()
Cost = tuple[float, float]


def held_megabytes(process: int) -> float:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{process}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024
    return 0


def measure(once: Callable[[], float], repeats: bool, held: Callable[[], float]) -> Cost:
    """The median of the milliseconds that `once` reports, and how far its first run raises `held`."""
    base = peak = held()
    done = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.01):
            peak = max(peak, held())

    (watcher := threading.Thread(target=watch)).start()
    try:
        first = once()
    finally:
        done.set()
        watcher.join()
    runs = [once() for _ in range(int(min(max(100 / first, 2), 25)))] if repeats else []
    return statistics.median(runs or [first]), peak - base


def in_process(job: Callable[[], object] | None, repeats: bool) -> Cost | None:
    return job and measure(lambda: milliseconds(job), repeats, lambda: held_megabytes(os.getpid()))


class Native:
    """The Rust driver, operations.rs, and the command that was built with it."""

    def __init__(self, driver: subprocess.Popen[str], folder: Path) -> None:
        self.driver, self.folder, self.running = driver, folder, 0
        process, self.program = self.ask("identify").split(maxsplit=1)
        self.process = int(process)

    def ask(self, line: str) -> str:
        print(line, file=self.driver.stdin, flush=True)
        return self.driver.stdout.readline().strip()

    def rust(self, operation: Operation) -> Cost:
        held = functools.partial(held_megabytes, self.process)
        return measure(lambda: float(self.ask(operation.name)), operation.repeats, held)

    def command(self, operation: Operation) -> Cost | None:
        def once() -> float:
            start = time.perf_counter()
            line = [self.program, *operation.command, "--json"]
            with subprocess.Popen(line, cwd=self.folder, stdout=subprocess.DEVNULL) as process:
                self.running = process.pid
            assert process.returncode == 0, line
            return (time.perf_counter() - start) * 1e3

        if operation.shapes_the_table:
            shutil.rmtree(self.folder / "command")
            shutil.copytree(self.folder / "python", self.folder / "command")
        if not operation.command:
            return None
        return measure(once, operation.repeats, lambda: held_megabytes(self.running))


def costs(shape: Shape, rows: int, folder: Path, through: list[str]) -> Iterator[tuple[str, dict[str, Cost]]]:
    """Each operation's name, and its cost through each interface that has it."""
    data = shape.made(rows)
    batches = data.to_batches(-(-rows // shape.appends))
    with contextlib.ExitStack() as stack:
        timers: dict[str, Callable[[Operation], Cost | None]] = {
            "python": lambda operation: in_process(operation.python, operation.repeats),
            "lance": lambda operation: in_process(operation.lance, operation.repeats),
        }
        if {"rust", "command"} & {*through}:
            with pa.ipc.new_file(folder / "rows.arrow", data.schema) as file:
                file.write_table(pa.Table.from_batches(batches))
            line = [*DRIVER, str(folder), str(shape.appends)]
            driver = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            native = Native(stack.enter_context(driver), folder)
            timers |= {"rust": native.rust, "command": native.command}
        for operation in operations(shape, batches, folder, with_lance="lance" in through):
            measured = {name: timers[name](operation) for name in INTERFACES if name in through}
            yield operation.name, {name: cost for name, cost in measured.items() if cost}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--scale", type=float, action="append", help="1 and 10 by default")
    parser.add_argument(
        "--through", action="append", choices=INTERFACES, help="besides Python; all by default"
    )
    arguments = parser.parse_args()
    through, ratios = ["python", *(arguments.through or INTERFACES)], []
    print(" " * 46 + "".join(f"{name:>19}" for name in INTERFACES))
    for name in arguments.shapes:
        for rows in (int(SHAPES[name].rows * scale) for scale in arguments.scale or (1, 10)):
            with tempfile.TemporaryDirectory() as folder:
                for operation, cost in costs(SHAPES[name], rows, Path(folder), through):
                    case = f"{name} {rows:,}: {operation}"
                    cells = (
                        "{:10.3f} {:5.0f} MB".format(*cost[at]) if at in cost else "" for at in INTERFACES
                    )
                    line = f"{case:<46}" + "".join(f"{cell:>19}" for cell in cells)
                    if "lance" in cost:
                        ratios.append((cost["lance"][0] / cost["python"][0], case))
                        line += f"{ratios[-1][0]:9.2f}x"
                    print(line.rstrip(), flush=True)
    slowest = (f"{ratio:7.2f}x  {case}" for ratio, case in sorted(ratios)[:10])
    print("\nSlowest beside Lance:", *slowest, sep="\n")


if __name__ == "__main__":
    main()
