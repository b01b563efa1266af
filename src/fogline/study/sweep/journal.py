"""The finished runs of a sweep, a line each, written as they finish so that a kill loses none."""

import json
import threading
from contextlib import suppress
from pathlib import Path

from fogline.errors import InputError
from fogline.study.sweep.points import Unit

VERSION = 1


class Journal:
    def __init__(self, path: Path | None) -> None:
        self.runs: dict[str, dict[str, float]] = {}
        self._path, self._lock = path, threading.Lock()
        for line in path.read_bytes().splitlines() if path and path.exists() else ():
            with suppress(ValueError, KeyError, TypeError):  # a line that a kill cut short
                entry = json.loads(line)
                if entry["version"] == VERSION:
                    self.runs[entry["key"]] = entry["figures"]

    def add(self, unit: Unit, figures: dict[str, float]) -> None:
        # Each entry opens a line, so that it never runs on from one that was cut short.
        line = "\n" + json.dumps({"version": VERSION, "key": unit.key, "figures": figures})
        with self._lock:
            self.runs[unit.key] = figures
            try:
                if self._path and unit.is_proved:
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    with self._path.open("ab") as file:
                        file.write(line.encode())
            except OSError as error:
                raise InputError(f"{self._path}: cannot be written: {error.strerror}.") from None
