"""JSON values by shelf and key, in SQLite. It opens on a full disk, and notices damage.

Version 2 gave each row a checksum. Rows of version 1 have none until they are written again.
"""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fogline.errors import InputError
from fogline.files import check_writable

VERSION = 2
_COLUMNS = ["shelf", "key", "value", "checksum"]
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


class Store:
    def __init__(self, path: Path | None) -> None:
        """With no path it lives in memory."""
        self._path, self._is_prepared = path, False
        self._has_table = self._has_unchecked_rows = False
        try:
            if path:
                check_writable(path)
                path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                path or ":memory:", 0.2, isolation_level=None, check_same_thread=False
            )
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"{path}: cannot be used: {error}.") from None
        try:
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._verify()
            self._prepare_if_there_is_room()
        except InputError:
            self._db.close()
            raise
        except (sqlite3.Error, ValueError, TypeError, MemoryError) as error:
            raise self._refusal(error) from None

    def prepare(self) -> None:
        """Bring the file to this version. It raises if the disk is full, and is then tried again."""
        if self._is_prepared:
            return
        try:
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            change = ""
            if not self._has_table:
                change = f"CREATE TABLE kept ({', '.join(_COLUMNS)}, PRIMARY KEY (shelf, key)) WITHOUT ROWID;"
            elif "checksum" not in self._columns():
                change = "ALTER TABLE kept ADD COLUMN checksum;"
            self._db.executescript(f"BEGIN; {change} PRAGMA user_version = {VERSION}; COMMIT")
        finally:
            self._db.rollback()
        self._is_prepared = self._has_table = True

    def all(self, shelf: str) -> dict[str, Any]:
        query = "SELECT key, value FROM kept WHERE shelf = ?"
        found = self._db.execute(query, (shelf,)) if self._has_table else ()
        return {key: json.loads(value) for key, value in found}

    def put(self, shelf: str, key: str, value: Any) -> None:
        self.prepare()
        if value is None:
            self._db.execute("DELETE FROM kept WHERE shelf = ? AND key = ?", (shelf, key))
        else:
            row = (shelf, key, json.dumps(value))
            self._db.execute("INSERT OR REPLACE INTO kept VALUES (?, ?, ?, ?)", (*row, _sum(row)))

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """Around a start. Damage to a row that has no checksum shows only when its value is used."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            if isinstance(error, InputError) or not self._has_unchecked_rows:
                raise
            raise self._refusal(error) from None

    def close(self) -> None:
        self._db.close()

    def _prepare_if_there_is_room(self) -> None:
        try:
            self.prepare()
        except sqlite3.Error as error:
            if error.sqlite_errorcode & 0xFF not in _NO_ROOM:
                raise

    def _verify(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise InputError(
                f"{self._path}: is state of version {version}, and this fogline reads version"
                f" {VERSION}. Upgrade fogline or, if none wrote that, move the file away."
            )
        (verdict,) = self._db.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise ValueError(verdict.splitlines()[-1])
        self._has_table = bool(columns := self._columns())
        if (version or columns) and columns not in (_COLUMNS, _COLUMNS[:3]):
            raise ValueError("its table is not there")
        for shelf, key, value, *checksum in (
            self._db.execute("SELECT * FROM kept") if columns else ()
        ):
            json.loads(value)
            self._has_unchecked_rows |= checksum in ([], [None])
            if checksum not in ([], [None], [_sum((shelf, key, value))]):
                raise ValueError("a row does not match its checksum")

    def _columns(self) -> list[str]:
        return [row[1] for row in self._db.execute("PRAGMA table_info(kept)")]

    def _refusal(self, error: BaseException) -> InputError:
        assert self._path is not None
        self._db.close()
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            return InputError(f"{self._path.parent}: another fogline is using it. Name another.")
        if code in (*_NO_ROOM, sqlite3.SQLITE_CANTOPEN) or not os.access(self._path, os.W_OK):
            return InputError(f"{self._path}: cannot be used: {error}.")
        return InputError(
            f"{self._path}: is damaged ({error}), and is left as it is. Put back a copy, or move it"
            " away to start afresh, which forgets open emergencies, loans and what was measured."
        )


def _sum(row: tuple[str, str, str]) -> int:
    return zlib.crc32(json.dumps(row).encode())
