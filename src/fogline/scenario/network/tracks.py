"""Reading where devices were: rows of attachments, positions, or SUMO's floating-car data."""

import io
from array import array
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fogline.errors import InputError, quote, suggest
from fogline.scenario.logs import Log
from fogline.scenario.network.graphs import plain_xml
from fogline.scenario.network.positions import Positions, nearest, read_positions
from fogline.scenario.network.schema import Movement
from fogline.scenario.network.topology import Topology
from fogline.tables.formats import ending_of
from fogline.tables.order import direction
from fogline.tables.table import MAX_BYTES, label_key
from fogline.units import span

OUT_OF_RANGE, ABSENT = -1, -2  # in place of a location. An absent device is not in the world at all
_NOWHERE = ("", "none", "-", "-1", "null", "nan")


@dataclass(frozen=True)
class Tracks:
    """From each row's time on, its device is at its location."""

    time: NDArray[np.float64]
    device: NDArray[np.int64]
    at: NDArray[np.int64]

    def tidy(self) -> "Tracks":
        """By device and then by time, with only the rows that change something. The last of a tie counts."""
        order = np.lexsort((self.time, self.device))
        time, device, at = self.time[order], self.device[order], self.at[order]
        is_last = np.append((np.diff(time) != 0) | (np.diff(device) != 0), True)[: len(time)]
        time, device, at = time[is_last], device[is_last], at[is_last]
        is_new = np.append(True, (np.diff(at) != 0) | (np.diff(device) != 0))[: len(time)]
        return Tracks(time[is_new], device[is_new], at[is_new])


@dataclass(frozen=True)
class TrackLog:
    tracks: Tracks  # whose devices count in `names`
    names: list[str]  # empty names if the file gives none
    origin: float  # what its times count from
    notes: list[str]
    reading: str


def read_tracks(section: Movement, topology: Topology, cells: NDArray[np.int64]) -> TrackLog:
    assert section.file is not None
    origin, notes = 0.0, []
    if ending_of(section.file) == ".xml":
        time, device, names, positions = _read_floating_cars(
            section.file, topology.draft.is_in_degrees
        )
        tracks = _with_ends(Tracks(time, device, _attach(section, topology, cells, positions)))
    else:
        log = Log(section)
        if (
            is_sumo := log.columns.get("time", "").lower() == "timestep_time"
        ):  # whose empty steps have rows
            log.table = log.table.where(log.table.frame[log.columns["device"]].is_not_null())
        log.need({"time", "device"} & log.columns.keys())
        time, origin = _times(log, section)
        count, notes = len(time), log.notes
        device, names = (
            log.labels("device") if "device" in log.columns else (np.zeros(count, np.int64), [""])
        )
        if "time" not in log.columns and section.step:
            time = (
                (
                    pl.DataFrame({"d": device})
                    .select(pl.int_range(pl.len()).over("d"))
                    .to_numpy()[:, 0]
                )
                * section.step
            )
        elif section.still and "device" not in log.columns:
            device, names = np.arange(count), [""] * count
        at = _locations(log, section, topology, cells, is_sumo)
        order = slice(None, None, -1 if direction(time) < 0 else 1)
        tracks = Tracks(time[order], device[order], at[order])
        tracks = _with_ends(tracks) if is_sumo else tracks
    if (tracks.at < 0).all():
        raise InputError(
            f"{section.file}: no device is ever in range of a cell. Check `range`, and the coordinates."
        )
    rows, tracks = len(time), tracks.tidy()
    reading = (
        f"{section.file.name}: read {rows:,} rows of {len(names):,} devices over {span(np.ptp(time))},"
        f" with {len(tracks.time) - len(names):,} changes of place."
    )
    return TrackLog(tracks, names, origin, notes, reading)


def _times(log: Log, section: Movement) -> tuple[NDArray[np.float64], float]:
    if "time" in log.columns:
        if section.step or section.still:
            raise InputError(f"{section.file}: has times, so `step` and `still` do not apply.")
        values, origin = log.values(["time"], [])
        return values["time"], origin
    if bool(section.step) == section.still:
        raise InputError(
            f"{section.file}: has no column of times. If its rows are a walk, give the time between them, like"
            ' step = "10 s". If each is a device that stands still, write still = true.'
        )
    return np.zeros(log.table.frame.height), 0.0


def _locations(
    log: Log, section: Movement, topology: Topology, cells: NDArray[np.int64], is_sumo: bool
) -> NDArray[np.int64]:
    if "at" not in log.columns:
        if (positions := read_positions(log)) is None:
            raise log.lacks("at, latitude and longitude, or x and y", 'at = "..."')
        if is_sumo:
            positions = _as_sumo_means(positions.points, topology.draft.is_in_degrees)
        return _attach(section, topology, cells, positions)
    codes, labels = log.labels("at")
    numbers = topology.draft.numbers
    found = np.array(
        [numbers.get(k, OUT_OF_RANGE if k in _NOWHERE else ABSENT) for k in map(label_key, labels)]
    )
    if (is_unknown := pl.Series(found[codes] == ABSENT)).any():
        hint = suggest(labels[codes[log.table.first(is_unknown)]], topology.names)
        log.table.refuse(log.columns["at"], is_unknown, f"is no location. {hint}")
    return found[codes]


def _attach(
    section: Movement, topology: Topology, cells: NDArray[np.int64], positions: Positions
) -> NDArray[np.int64]:
    cells, is_in_degrees = cells[~np.isnan(topology.points[cells, 0])], topology.draft.is_in_degrees
    if not len(cells):
        raise InputError(
            f"{section.file}: has positions, but no cell has coordinates. Give some, in `network.locations`."
        )
    if positions.is_in_degrees != is_in_degrees:
        theirs, ours = ("metres", "degrees") if is_in_degrees else ("degrees", "metres")
        hint = " SUMO writes degrees with --fcd-output.geo." * is_in_degrees
        raise InputError(
            f"{section.file}: its positions are in {theirs}, and the network's are in {ours}.{hint}"
        )
    return np.append(cells, OUT_OF_RANGE)[
        nearest(topology.points[cells], positions.points, is_in_degrees, section.range)
    ]


def _as_sumo_means(points: NDArray[np.float64], may_be_degrees: bool) -> Positions:
    """It calls them x and y either way."""
    return Positions(points, may_be_degrees and not (np.abs(points) > (180, 90)).any())


def _read_floating_cars(
    path: Path, may_be_degrees: bool
) -> tuple[NDArray[np.float64], NDArray[np.int64], list[str], Positions]:
    rows, numbers, now = array("d"), dict[str, int](), "0"
    seconds = 0.0
    try:
        for _, element in ElementTree.iterparse(io.BytesIO(plain_xml(path, MAX_BYTES)), ("start",)):
            if element.tag == "timestep":
                now = element.attrib["time"]  # seconds, or [days:]hours:minutes:seconds
                parts = zip(reversed(now.split(":")), (1, 60, 3600, 86400), strict=False)
                seconds = sum(float(part) * unit for part, unit in parts)
            elif element.tag in ("vehicle", "person") and "x" in (given := element.attrib):
                number = numbers.setdefault(given["id"], len(numbers))
                rows.extend((seconds, number, float(given["x"]), float(given["y"])))
            element.attrib.clear()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{path}: not whole floating-car data, after the time {quote(now)} ({quote(error)})."
        ) from None
    table = np.reshape(rows, (-1, 4))
    if not len(table) or not np.isfinite(table).all() or table[:, 0].min() < 0:
        raise InputError(
            f"{path}: has no vehicles with times and positions. SUMO writes them with --fcd-output."
        )
    return (
        table[:, 0],
        table[:, 1].astype(np.int64),
        list(numbers),
        _as_sumo_means(table[:, 2:], may_be_degrees),
    )


def _with_ends(tracks: Tracks) -> Tracks:
    """A vehicle that the next step lacks has left, for a while or for good. So have all after the last."""
    steps = np.unique(tracks.time)
    steps = np.append(steps, 2 * steps[-1] - steps[-2] if len(steps) > 1 else np.inf)
    seen = tracks.device * len(steps) + np.searchsorted(steps, tracks.time)
    device, step = np.divmod(np.setdiff1d(seen + 1, seen), len(steps))
    return Tracks(
        np.append(tracks.time, steps[step]),
        np.append(tracks.device, device),
        np.append(tracks.at, np.full(len(device), ABSENT)),
    )
