"""Points in metres or in degrees: reading them, and the distances between them."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fogline.scenario.logs import Log
from fogline.tables.numbers import read_numbers

Points = NDArray[np.float64]  # rows of east and north
_EARTH = 6_371_000.0  # its radius in metres


@dataclass(frozen=True)
class Positions:
    points: Points  # NaN where a cell is empty
    is_in_degrees: bool


def read_positions(log: Log) -> Positions | None:
    for roles, limits in ((("longitude", "latitude"), (180, 90)), (("x", "y"), (1e9, 1e9))):
        if log.columns.keys() >= set(roles):
            blanks, names = (
                [log.fill_blanks(role) for role in roles],
                [log.columns[r] for r in roles],
            )
            if any(blank.all() for blank in blanks):
                continue
            columns = read_numbers(log.table, names, log.decimal)
            for name, column, most in zip(names, columns, limits, strict=True):
                log.table.check(
                    name, pl.Series(column.abs() > most), f"is not within ±{most:,.0f}."
                )
            points = np.column_stack([column.to_numpy() for column in columns]).astype(float)
            points[np.logical_or(*blanks)] = np.nan
            return Positions(points, roles[0] != "x")
    return None


def in_space(points: Points, is_in_degrees: bool) -> NDArray[np.float64]:
    """In metres, in which the nearer in a straight line is the nearer on the ground."""
    if not is_in_degrees:
        return points
    east, north = np.radians(points).T
    return _EARTH * np.column_stack(
        [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    )


def distances(one: Points, other: Points, is_in_degrees: bool) -> NDArray[np.float64]:
    """Along the ground, in metres."""
    straight = np.linalg.norm(in_space(one, is_in_degrees) - in_space(other, is_in_degrees), axis=1)
    return (
        2 * _EARTH * np.arcsin(np.minimum(straight / (2 * _EARTH), 1))
        if is_in_degrees
        else straight
    )


def nearest(
    cells: Points, points: Points, is_in_degrees: bool, reach: float | None
) -> NDArray[np.int64]:
    """For each point, the place among `cells` of the nearest within reach, or else their count."""
    from scipy.spatial import KDTree  # slow to import

    tree, is_known = KDTree(in_space(cells, is_in_degrees)), ~np.isnan(points).any(axis=1)
    found = np.full(len(points), len(cells))
    found[is_known] = tree.query(
        in_space(points[is_known], is_in_degrees),
        distance_upper_bound=(reach or np.inf) * (1 + 1e-9),
    )[1]
    return found
