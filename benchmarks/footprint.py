"""How the command feels: time to start, to compile, and memory on a very long run."""

import os
import subprocess
import sys
import tempfile
import time

from common import print_table

LONG = "--policy earliest-finish --seeds 2 --set tasks.count=1e8"
CASES = [
    ("Help", "--help"),
    ("First run, which compiles", "compare"),
    ("The same again", "compare"),
    ("A policy that has not run before", "compare --policy earliest-finish"),
    ("Start to finish of a small run", "compare --policy earliest-finish"),
    ("100 million tasks, two seeds", f"compare offloading-paper {LONG}"),
]


def measure(words, folder):
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "fogline", *words.split()],
        cwd=folder,
        env=os.environ | {"NUMBA_CACHE_DIR": folder},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    seconds = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    return *(f"{each:.2f} s" for each in seconds), f"{usage.ru_maxrss * 1024 / 1e6:.0f} MB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [[name, f"`fogline {words}`", *measure(words, scratch)] for name, words in CASES]
    print_table("On all cores", ["", "command", "time", "CPU time", "peak memory"], rows)
