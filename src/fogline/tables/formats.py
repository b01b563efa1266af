"""From a file of any known format to a table."""

import json
import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from fogline.errors import InputError, quote
from fogline.files import read_bytes, read_text
from fogline.tables.delimited import read_delimited
from fogline.tables.table import MAX_BYTES, ROW, Table, column_key
from fogline.tables.workbooks import read_workbook

MAX_ROWS = 100_000_000
_PARQUET, _JSON = (".parquet", ".pq"), (".json", ".jsonl", ".ndjson")
_WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

# The fields of the Standard Workload Format, in order. Fields 2, 4 and 14 bear our names.
_SWF_FIELDS = (
    "job arrival wait runtime processors cpu_time memory requested_processors requested_time"
    " requested_memory status user group kind queue partition preceding_job think_time"
)


def read_table(path: Path, wanted: Container[str], sheet: str | None = None) -> Table:
    """Read a file by its ending. `wanted` holds the keys of the columns that may be used."""
    ending = ending_of(path)
    if ending in _PARQUET:
        return _read_parquet(path, wanted)
    if ending in _JSON:
        return _read_json(path, wanted)
    if ending == ".swf":
        return _read_swf(path)
    if ending in _WORKBOOK:
        return read_workbook(path, wanted, sheet)
    if ending == ".zip":
        raise InputError(f"{path}: unpack it first, and name the file that it holds.")
    return read_delimited(path, wanted)


def is_delimited(path: Path) -> bool:
    return ending_of(path) not in (*_PARQUET, *_JSON, *_WORKBOOK, ".swf")


def ending_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_parquet(path: Path, wanted: Container[str]) -> Table:
    try:
        scan = pl.scan_parquet(read_bytes(path, MAX_BYTES))
        if scan.select(pl.len()).collect().item() > MAX_ROWS:
            raise InputError(f"{path}: has more than the limit of {MAX_ROWS:,} rows.")
        frame = _wanted_only(scan, wanted).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{path}: not a whole Parquet file ({quote(error)}).") from None
    return Table(path, frame.with_row_index(ROW), lambda row: f"row {row + 1}")


def _wanted_only(scan: pl.LazyFrame, wanted: Container[str]) -> pl.LazyFrame:
    """Name nested fields "outer.inner". Other columns keep their names, for messages, but no data."""
    while nested := [name for name, kind in scan.collect_schema().items() if kind == pl.Struct]:
        scan = scan.unnest(nested, separator=".")
    unused = [name for name in scan.collect_schema() if column_key(name) not in wanted]
    return scan.with_columns(pl.lit(None).alias(name) for name in unused)


def _read_swf(path: Path) -> Table:
    names = _SWF_FIELDS.split()
    lines = _lines(read_text(path, MAX_BYTES)).filter(~pl.col("line").str.starts_with(";"))
    fields = lines["line"].str.replace(";.*", "").str.extract_all(r"\S+")
    Table(path, lines, _line).check(
        "line", fields.list.len() != len(names), f"does not have the {len(names)} fields of SWF."
    )
    cells = fields.list.to_struct(fields=names).struct.unnest()
    frame = cells.select(pl.when(~pl.all().is_in(["-1", "-1.0", "-1.00"])).then(pl.all()))
    return _whole_jobs(Table(path, frame.with_columns(lines[ROW]), _line))


def _whole_jobs(table: Table) -> Table:
    """A job that was swapped out has a line for each part, and should have one for the whole too."""
    is_part = (
        pl.col("status").cast(pl.Float64, strict=False).is_in([2.0, 3.0, 4.0]).fill_null(False)
    )
    if not table.frame.select(is_part.any()).item():
        return table
    stands_in = is_part.all().over("job")
    parts = pl.col("runtime").cast(pl.Float64, strict=False)
    is_summed = stands_in & parts.is_not_null().all().over("job")
    runtime = pl.when(is_summed).then(parts.sum().over("job").cast(pl.String))
    jobs = table.frame.with_columns(runtime=runtime.when(~stands_in).then("runtime"))
    jobs = jobs.filter(~is_part | (stands_in & pl.col("job").is_first_distinct()))
    note = f"{table.path.name}: {table.frame.height - jobs.height:,} lines are parts of other jobs."
    return replace(table, frame=jobs, notes=(note,))


def numbered_lines(path: Path, text: str) -> Table:
    """The lines that are not empty, in a column named "line"."""
    return Table(path, _lines(text), _line)


def _lines(text: str) -> pl.DataFrame:
    lines = pl.Series("line", [text]).str.split("\n").explode().str.strip_chars()
    return lines.to_frame().with_row_index(ROW).filter(pl.col("line") != "")


def _line(row: int) -> str:
    return f"line {row + 1}"


def _read_json(path: Path, wanted: Container[str]) -> Table:
    """A list of objects, alone or under a key; an object of columns; or an object a line."""
    text = read_text(path, MAX_BYTES)
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty.")
    if ".json" not in [s.lower() for s in path.suffixes] or re.match(r"\s*{.*}\s*\n\s*{", text):
        return _read_json_lines(path, text, wanted)
    records = _records(path, _parse_json(path, text, 0))

    def locate(row: int) -> str:
        return f"{_line_of_record(text, row)}record {row + 1}"

    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(f"{path}, {locate(row)}: {quote(record)} is not a JSON object.")
    return Table(path, _frame(records, wanted).with_row_index(ROW), locate)


def _read_json_lines(path: Path, text: str, wanted: Container[str]) -> Table:
    lines = _lines(text)
    is_object = lines["line"].str.starts_with("{")
    Table(path, lines, _line).check("line", ~is_object, "is not a JSON object.")
    try:
        whole = pl.read_ndjson(text.encode(), infer_schema_length=None)
        frame = _wanted_only(whole.lazy(), wanted).collect().with_columns(lines[ROW])
        if len({column_key(name) for name in frame.columns}) == frame.width:
            return Table(path, frame, _line)
    except pl.exceptions.PolarsError:
        pass  # Polars names no line, and refuses a field whose type varies even if it is unused.
    records = [_parse_json(path, line, row) for row, line in lines.iter_rows()]
    return Table(path, _frame(records, wanted).with_columns(lines[ROW]), _line)


def _parse_json(path: Path, text: str, lines_before: int) -> Any:
    try:
        return json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
    except json.JSONDecodeError as error:
        line = lines_before + error.lineno
        raise InputError(f"{path}, line {line}: not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise InputError(f"{path}: the JSON is nested too deeply.") from None


def _records(path: Path, document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    if isinstance(document, dict) and {"columns", "data"} <= document.keys() <= {
        "columns",
        "data",
        "index",
    }:
        with suppress(TypeError, ValueError):  # pandas' "split"
            return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    values = list(document.values()) if isinstance(document, dict) else []
    if values and all(isinstance(v, dict) and v.keys() == values[0].keys() for v in values):
        return [
            {name: document[name][row] for name in document} for row in values[0]
        ]  # its default
    tables = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(tables) == 1:
        return tables[0]
    if values and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and not tables and not any(isinstance(v, list | dict) for v in values):
        return [document]
    raise InputError(f"{path}: expected one list of objects, or an object of equally long lists.")


def _line_of_record(text: str, row: int) -> str:
    opening = re.search(r"\[\s*(?={)", text)
    if opening is None:
        return ""
    at, decoder, gap = opening.end(), json.JSONDecoder(parse_int=str), re.compile(r"[\s,]*")
    try:
        for _ in range(row):
            at = gap.match(text, decoder.raw_decode(text, at)[1]).end()  # type: ignore[union-attr]
    except json.JSONDecodeError:
        return ""
    return "line {}, ".format(text.count("\n", 0, at) + 1)


def _frame(records: list[dict[str, Any]], wanted: Container[str]) -> pl.DataFrame:
    """The wanted fields as text. Keys that differ only in spelling share a column."""
    keys: dict[str, str] = {}
    cells: dict[str, list[str | None]] = {}
    for row, record in enumerate(records):
        unread = list(record.items())
        for name, value in unread:
            if isinstance(value, dict):
                unread += [(f"{name}.{inner}", item) for inner, item in value.items()]
                continue
            if name not in keys:
                key = keys[name] = column_key(name)
                if key in wanted:
                    cells.setdefault(key, [None] * len(records))
            if value is not None and keys[name] in cells:
                cells[keys[name]][row] = str(value)
    names = {key: name for name, key in reversed(keys.items())}
    frame = pl.DataFrame(height=len(records))
    return frame.with_columns(
        pl.Series(name, cells[key], pl.String) if key in cells else pl.lit(None).alias(name)
        for key, name in reversed(names.items())
        if key in cells or len(names) < 1000
    )
