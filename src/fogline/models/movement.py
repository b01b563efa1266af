"""Devices that move. A device's place matters only when it has a task, so it is looked up only then."""

import numpy as np

from fogline.compiled.functions import helper
from fogline.compiled.structs import Floats, Ints, Row, Rows, Small, Struct, rows
from fogline.scenario.network.whereabouts import Itineraries


class Traveller(Row):
    moves_at: float  # when it next does
    loop_began: float
    at: Small  # a location, OUT_OF_RANGE or ABSENT
    row: Small  # the next of its own
    first: Small
    end: Small


class Movement(Struct):
    travellers: Rows[Traveller]
    times: Floats
    places: Ints
    period: float


def new_movement(itineraries: Itineraries) -> Movement:
    tracks = itineraries.tracks
    ends = np.bincount(tracks.device).cumsum()
    firsts = np.append(0, ends[:-1])
    moves_at = np.where(ends - firsts > 1, tracks.time[np.minimum(firsts + 1, ends - 1)], np.inf)
    return Movement(
        travellers=rows(
            Traveller,
            len(ends),
            moves_at=moves_at,
            at=tracks.at[firsts],
            row=firsts + 1,
            first=firsts,
            end=ends,
        ),
        times=tracks.time,
        places=tracks.at,
        period=itineraries.period,
    )


@helper
def move_on(movement: Movement, traveller: Traveller) -> None:
    """To the place that it takes at `moves_at`."""
    traveller.at, traveller.row = movement.places[traveller.row], traveller.row + 1
    if traveller.row == traveller.end:
        traveller.row, traveller.loop_began = (
            traveller.first,
            traveller.loop_began + movement.period,
        )
    traveller.moves_at = traveller.loop_began + movement.times[traveller.row]
