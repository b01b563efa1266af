"""Compiling on a second core. Numba compiles one thing at a time, but its disk cache is shared.

While a first run compiles its loops and the learners that its longest jobs need, this process
compiles the other policies.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def second_compiler(policies: Sequence[str]) -> Iterator[Callable[[], None]]:
    """Gives a function that starts the process, if it has not been started."""
    started: list[subprocess.Popen[bytes]] = []

    def start() -> None:
        if policies and not started:
            quiet = subprocess.DEVNULL
            line = [sys.executable, "-P", "-m", "fogline.study.precompile", *policies]
            started.append(subprocess.Popen(line, stdin=quiet, stdout=quiet, stderr=quiet))

    try:
        yield start
    finally:
        for process in started:
            process.kill()
            process.wait()
