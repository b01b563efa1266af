"""A state folder: what must survive a restart, and the logs that `compare` replays."""

import csv
import io
import logging
import math
import os
import re
import shutil
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import tomli_w

from fogline.errors import InputError
from fogline.files import FORMULA, whole_files
from fogline.learning.policy_file import Trained
from fogline.live.store import Store

_SCENARIOS = {
    "fleet.toml": "tasks.csv",
    "fragment.toml": "emergencies.csv",
}  # and the logs that they play
_log = logging.getLogger("fogline")


def replaced_in(folder: str | os.PathLike[str] | None) -> list[Path]:
    """The files of a state folder that are written anew."""
    return [] if folder is None else [Path(folder, name) for name in _SCENARIOS]


class State:
    """JSON values by shelf and key. Each write survives `kill -9`. No folder, no files."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.folder = None if folder is None else Path(folder)
        self.failures = 0
        self._logs: list[Log] = []
        if self.folder:
            _check_not_the_users(self.folder)
        self._store = Store(self.folder / "state.sqlite" if self.folder else None)
        self.restoring = self._store.restoring
        with self.writing():
            self._store.prepare()

    def all(self, shelf: str) -> dict[str, Any]:
        return self._store.all(shelf)

    def put(self, shelf: str, key: str, value: Any) -> bool:
        """Store a value or, for None, forget it. Gives whether that worked."""
        failures = self.failures
        with self.writing():
            self._store.put(shelf, key, value)
        return self.failures == failures

    def policy(self, name: str) -> Trained | None:
        """What a learner had learned when it last stopped."""
        path = self.folder / f"{name}.policy" if self.folder else None
        return Trained.load(path) if path and path.is_file() else None

    def keep_policy(self, trained: Trained, tag: str = "") -> None:
        if self.folder:
            with self.writing():
                trained.save(self.folder / f"{trained.policy}{tag}.policy")

    def log(
        self,
        name: str,
        header: Sequence[str],
        added: Mapping[str, str] = {},
        most: float = math.inf,
    ) -> "Log":
        """`added` are the columns that an older file lacks, each with the value for its rows."""
        failures = self.failures
        if self.folder and added and (self.folder / name).is_file():
            with self.writing():
                _add_columns(self.folder / name, header, added)
        path = self.folder / name if self.folder and self.failures == failures else None
        self._logs.append(Log(self, path, [*header, *added], most))
        return self._logs[-1]

    def write_scenario(self, name: str, document: Mapping[str, Any]) -> None:
        if self.folder:
            with self.writing():
                write_scenario(self.folder / name, document)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A full disk must not stop a site from running."""
        try:
            yield
        except (sqlite3.Error, OSError, InputError) as error:
            self.failures += 1
            if self.failures.bit_count() == 1:
                _log.warning(f"{self.folder}: a write failed ({self.failures:,} so far): {error}")

    def close(self) -> None:
        for log in self._logs:
            log.close()
        with self.writing():
            self._store.close()


def _check_not_the_users(folder: Path) -> None:
    for scenario, log in _SCENARIOS.items():
        if (folder / scenario).exists() and not any(
            (folder / name).exists() for name in ("state.sqlite", log)
        ):
            raise InputError(
                f"{folder / scenario}: is not from fogline, and would be replaced. Name another"
                " state folder."
            )


def _add_columns(path: Path, header: Sequence[str], added: Mapping[str, str]) -> None:
    """The older file is kept beside the new one, since that may be trimmed."""
    with path.open("rb") as old:
        if old.readline(1000) != ",".join(header).encode() + b"\n":
            return
        with whole_files(path) as (draft,), draft.open("wb") as new:
            new.write(",".join([*header, *added]).encode() + b"\n")
            rest = ",".join(["", *added.values()]).encode() + b"\n"
            new.writelines(line[:-1] + rest for line in old if line.endswith(b"\n"))
            new.flush()
            shutil.copyfile(path, path.with_stem(f"{path.stem}-version-1"))


class Log:
    """A CSV file that grows by whole lines. Past `most` bytes its older half goes."""

    def __init__(self, state: State, path: Path | None, header: Sequence[str], most: float) -> None:
        self._state, self._file, self._most = state, None, most
        self.path = path
        if self.path is None:
            return
        first = ",".join(header).encode() + b"\n"
        try:
            file = self.path.open("a+b", buffering=0)
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            if not first.startswith(file.read(len(first))):
                file.close()
                raise InputError(f"{self.path}: is not fogline's log. Name another state folder.")
            file.seek(max(size - 65_536, 0))
            size = file.truncate(
                size - len(file.read().rpartition(b"\n")[2])
            )  # a line that a crash tore
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}.") from None
        self._file, self._header = file, b"" if size else first
        self._write(b"")

    def add(self, line: str) -> None:
        self._write(f"{line}\n".encode())

    def _write(self, content: bytes) -> None:
        """A header for which the disk had no room goes with the first line for which it has."""
        if self._file and (content := self._header + content):
            with self._state.writing():
                if (written := self._file.write(content)) < len(content):
                    self._file.truncate(self._file.tell() - written)
                    raise OSError("the disk is full")
                self._header = b""
                if self.path and self._file.tell() > self._most:
                    self._trim(self.path)

    def _trim(self, path: Path) -> None:
        with whole_files(path) as (draft,), path.open("rb") as old, draft.open("wb") as new:
            new.write(old.readline())
            old.seek(-int(self._most // 2), os.SEEK_END)
            old.readline()
            shutil.copyfileobj(old, new)
        self.close()
        self._file = path.open("a+b", buffering=0)

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


@lru_cache(4096)
def cell(text: str) -> str:
    """A name as a CSV cell on one line, which no spreadsheet takes for a formula."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow([as_text(text), ""])
    return line.getvalue()[:-1]


def as_text(name: str) -> str:
    """A name as it reads back from a log."""
    return re.sub(FORMULA, r"'\1", " ".join(name.splitlines()))


def write_scenario(path: Path, document: Mapping[str, Any]) -> None:
    with whole_files(path) as (draft,):
        draft.write_text(tomli_w.dumps(document), "utf-8")
