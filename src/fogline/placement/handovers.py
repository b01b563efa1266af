"""What is learned of how devices move, from their handovers so far."""

import math

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.compiled.queues import NONE
from fogline.placement.places import AGES, Cell, Places

_STEP = 0.25  # of a mean stay, for each of the ages
_MEMORY = 50.0  # stays


@routine
def note_move(places: Places, device: int, left: int, entered: int, time: float) -> None:
    """Either place is negative if it is out of range."""
    visit = places.visits[device]
    stay, visit.since, visit.came_from = time - visit.since, time, left
    if left < 0:
        return
    cell = places.cells[left]
    _note_next(cell, entered)
    if np.isnan(stay):
        return
    mean = _mean_stay(places, cell)
    for at in range(AGES * (mean > 0)):
        spent = stay / mean - at * _STEP
        has_ended = spent <= _STEP or at == AGES - 1
        places.ages[at].spent += spent if has_ended else _STEP
        places.ages[at].ended += has_ended
        if has_ended:
            break
    cell.left, places.stays = min(cell.left + 1, _MEMORY), min(places.stays + 1, 20 * _MEMORY)
    cell.stay += (stay - cell.stay) / cell.left
    places.stay += (stay - places.stay) / places.stays


@helper
def chance_of_leaving(places: Places, now: float, seconds: float) -> float:
    """That the device of the task that is being placed has moved on within so many seconds.

    Stays are measured against their cells' means. How likely one is to end depends on its age: not at
    all for nomads, and wholly for a car on a road.
    """
    mean = _mean_stay(places, places.cells[places.source])
    if not mean > 0:
        return 0.0
    begin = (now - places.visits[places.device].since) / mean
    if np.isnan(begin):
        return 1 - math.exp(-seconds / mean)
    end, hazard = begin + seconds / mean, 0.0
    for at in range(min(int(begin / _STEP), AGES - 1), AGES):
        until = end if at == AGES - 1 else min(end, (at + 1) * _STEP)
        hazard += (
            max(until - max(begin, at * _STEP), 0.0) * places.ages[at].ended / places.ages[at].spent
        )
    return 1 - math.exp(-hazard)


@helper
def likely_next(places: Places) -> tuple[int, float]:
    """Where that device would go, or NONE, and the chance that it is there. Few turn back."""
    cell, came_from = places.cells[places.source], places.visits[places.device].came_from
    if cell.first == came_from and cell.second >= 0:
        return cell.second, cell.second_share / max(1 - cell.first_share, cell.second_share, 1e-9)
    turning = cell.second_share * (cell.second == came_from)
    return max(cell.first, NONE), cell.first_share / max(1 - turning, cell.first_share, 1e-9)


@helper
def _mean_stay(places: Places, cell: Cell) -> float:
    """The cell's own, once a few have been seen."""
    return (cell.left * cell.stay + 3 * places.stay) / (cell.left + 3)


@helper
def _note_next(cell: Cell, entered: int) -> None:
    cell.moves = min(cell.moves + 1, _MEMORY)
    cell.first_share += ((entered == cell.first) - cell.first_share) / cell.moves
    cell.second_share += ((entered == cell.second) - cell.second_share) / cell.moves
    if entered != cell.first and entered != cell.second and cell.second_share < 1 / cell.moves:
        cell.second, cell.second_share = entered, 1 / cell.moves
    if cell.second_share > cell.first_share:
        cell.first, cell.second = cell.second, cell.first
        cell.first_share, cell.second_share = cell.second_share, cell.first_share
