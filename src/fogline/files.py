"""Reading users' files within a limit, and writing ours whole or not at all."""

import gzip
import io
import os
import secrets
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import product
from pathlib import Path

from fogline.errors import InputError

_BLOCK = 1 << 24
FORMULA = r"^([=+\-@\t\r])"  # how text starts that a spreadsheet would run
_jobs: ContextVar[tuple[tuple[set[Path], list[Path]], ...]] = ContextVar("jobs", default=())


@contextmanager
def noting_inputs(outputs: Iterable[Path] = ()) -> Iterator[set[Path]]:
    """Gives the files that are read meanwhile. One that is among `outputs` is refused at once."""
    inputs: set[Path] = set()
    before = _jobs.set((*_jobs.get(), (inputs, list(outputs))))
    try:
        yield inputs
    finally:
        _jobs.reset(before)


def note_input(path: Path) -> None:
    for inputs, outputs in _jobs.get():
        check_apart(outputs, [path])
        inputs.add(path.absolute())


def check_apart(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse to replace a file that was read, by whatever name or link it is reached."""
    for output, source in product(outputs, inputs):
        with suppress(OSError):
            if output.samefile(source):
                raise InputError(
                    f"{output}: is an input of this run, and would be replaced. Write elsewhere."
                )


def read_bytes(path: Path, limit: int) -> bytes:
    """The content of a file, unpacked if its name ends in .gz."""
    too_large = InputError(f"{path}: larger than the limit of {limit / 1e6:,.0f} MB.")
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    blocks, size = [], 0
    note_input(path)
    try:
        if (stored := path.stat().st_size) > limit:
            raise too_large
        with opener(path, "rb") as stream:
            while block := stream.read(max(stored, _BLOCK)):
                if (size := size + len(block)) > limit:
                    raise too_large
                blocks.append(block)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole gzip file ({error}).") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    return b"".join(blocks)


def read_text(path: Path, limit: int) -> str:
    """The content of a UTF-8 file, with every kind of line end turned into a newline."""
    content = read_bytes(path, limit)
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None


@contextmanager
def whole_files(*paths: Path) -> Iterator[list[Path]]:
    """Give drafts to write, which take the places of `paths` only once all are written."""
    for path in paths:
        check_writable(path)
    drafts = [path.with_name(f".{path.name}.{secrets.token_hex(4)}.part") for path in paths]
    try:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield drafts
        for draft, path in zip(drafts, paths, strict=True):
            draft.replace(path)
    except OSError as error:
        where = paths[0] if len(paths) == 1 else paths[0].parent
        raise InputError(f"{where}: cannot be written: {error.strerror or error}.") from None
    finally:
        for draft in drafts:
            with suppress(OSError):
                draft.unlink()


def check_writable(path: Path) -> None:
    """Fail now, and not after a long run, if `path` cannot be written."""
    if len(os.fsencode(max(path.parts, key=len, default=""))) > 230:
        raise InputError(f"{path}: the name is too long.")
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Name a file.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"{folder}: is a file, where a folder is needed.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder}: cannot be written: permission denied.")
