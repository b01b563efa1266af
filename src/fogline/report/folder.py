"""A folder of results, which holds those of one run and replaces nothing else."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl

from fogline.errors import InputError
from fogline.files import check_apart, check_writable, whole_files
from fogline.report.page import Page
from fogline.report.svg import remove_other_figures

FILES = {
    "comparison": (
        *("report.html", "summary.csv", "runs.csv", "results.json"),
        *("tasks.parquet", "steps.parquet", "rates.parquet"),
    ),
    "sweep": ("report.html", "summary.csv", "sweep.parquet", "finished.jsonl"),
    "reproduction": ("report.html",),
}
_MARKS = {"results.json": "comparison", "finished.jsonl": "sweep", "sweep.parquet": "sweep"}


def check_folder(folder: Path, kind: str, names: Iterable[str] | None = None) -> list[Path]:
    """Fail now, and not after a long run, if results cannot go there. Gives their paths."""
    paths = [folder / name for name in names or FILES[kind]]
    check_writable(paths[0])
    for name, other in _MARKS.items():
        if other != kind and _is_ours(folder / name):
            raise InputError(f"{folder}: holds the results of a {other}. Name another folder.")
    for path in paths:
        if path.suffix in (".csv", ".parquet") and path.is_file() and not _is_ours(path):
            raise InputError(
                f"{path}: is not from fogline, and would be replaced. Write elsewhere."
            )
    return paths


@contextmanager
def replacing_results(
    folder: Path, kind: str, names: Collection[str], page: Page, inputs: Collection[Path]
) -> Iterator[list[Path]]:
    """Give a draft for each name. Once they are in place, what an earlier run left is removed."""
    earlier = [folder / name for name in FILES[kind] if name.endswith(".parquet")]
    stale = [path for path in earlier if path.name not in names and _is_ours(path)]
    check_apart([*(folder / name for name in names), *stale], inputs)
    with whole_files(*check_folder(folder, kind, names)) as drafts:
        yield drafts
    for path in stale:
        path.unlink()
    remove_other_figures(page, folder / "figures")


def _is_ours(path: Path) -> bool:
    with suppress(OSError, pl.exceptions.PolarsError), path.open("rb") as file:
        if path.suffix == ".parquet":
            return "fogline" in pl.read_parquet_metadata(file)
        if path.suffix == ".csv":
            header = file.readline(1_000_000)
            return b"policy" in header and b"decision" in header
        if path.suffix == ".json":
            file.seek(max(file.seek(0, os.SEEK_END) - 100_000, 0))
            return b'\n "seeds": [' in (end := file.read()) and b'\n "notes": [' in end
        return b'"figures"' in file.read(1000)
    return False
