"""The `pilum` command, which `python -m pilum` also runs."""

import signal
import sys

from pilum._pilum import run_command


def main() -> None:
    # Commits are atomic, so Ctrl-C may simply end the process, as it does the native binary.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(run_command(sys.argv))


if __name__ == "__main__":
    main()
