"""The placement environment where devices can run their own tasks: a step may choose the side."""

import logging
from typing import Any

import numpy as np

from fogline.compiled.functions import Hook, helper, kernel, routine
from fogline.compiled.structs import Flags, Singles, Struct
from fogline.envs.copies import START
from fogline.envs.placement import (
    LONGEST_WAIT,
    Episode,
    PlacementCopies,
    act,
    note_outcome,
    observe,
    take_waiting,
)
from fogline.joint.simulation import Simulation
from fogline.joint.world import (
    ASK,
    NEEDS_MACHINE,
    NEEDS_SIDE,
    Joint,
    advance,
    offload_delay,
    proposed,
    take_side,
)
from fogline.placement import simulation as placement
from fogline.placement.failures import take_homeless
from fogline.placement.fleet import LOST, Fleet, Task
from fogline.placement.policies.base import Policy
from fogline.placement.policies.paper import blend, utilisation
from fogline.scenario.distributions import stream
from fogline.scenario.inputs import Inputs
from fogline.study.entrants import entrants
from fogline.study.joint import JointStudy

SIDES = ["offload", "run here"]  # the last actions
MORE = 3  # numbers at the end of an observation


class SideEpisode(Struct):
    placing: Episode
    joint: Joint
    is_side: bool = False  # whether that is what the agent is being asked


def step(episode: SideEpisode, action: int) -> int:
    placing, joint = episode.placing, episode.joint
    board, copy, fleet = placing.board, placing.copy, placing.world.fleet
    count = len(fleet.slots)
    if action != START and episode.is_side:
        runs_here, here, there = action == count + 1, fleet.local_delay, offload_delay(joint)
        board.was_invalid[copy] = action < count
        delay = here if runs_here else there
        board.rewards[copy] = blend(
            placing.beta, utilisation(fleet), delay, min(here, there), max(here, there)
        )
        take_side(joint, runs_here)
    elif action != START:
        act(placing, action if action < count else 0)
        board.was_invalid[copy] |= action >= count
    while not take_waiting(placing):
        status = advance(joint, 1 << 62)
        if status == NEEDS_SIDE:
            break
        if status != NEEDS_MACHINE:
            return 1
        placing.waiting = take_homeless(fleet)
    else:
        status = NEEDS_MACHINE
    episode.is_side = status == NEEDS_SIDE
    task = proposed(joint) if episode.is_side else fleet.tickets[placing.ticket]
    _observe(
        fleet, task, board.observations[copy], board.masks[copy], board.is_rich, episode.is_side
    )
    return 0


def _note_outcome(fleet: Fleet, task: Task, episode: SideEpisode) -> None:
    if task.outcome != LOST:
        index = episode.joint.admitted[task.number]
        note_outcome(episode.placing, task, index, episode.joint.born[index])


@routine
def _observe(
    fleet: Fleet, task: Task, seen: Singles, mask: Flags, is_rich: bool, is_side: bool
) -> None:
    observe(fleet, task, seen, mask, is_rich)
    count, at = len(fleet.slots), len(seen) - MORE
    for action in range(len(mask)):
        mask[action] = is_side if action >= count else mask[action] and not is_side
    here, away = (_capped(fleet.local_delay) * is_side, _capped(fleet.uplink_delay) * is_side)
    unit = here + away + 1e-9 if is_rich else 1.0
    seen[at], seen[at + 1], seen[at + 2] = is_side, here / unit, away / unit


@helper
def _capped(seconds: float) -> float:
    return min(seconds, LONGEST_WAIT)


@kernel
def look(
    fleet: Fleet, task: Task, seen: Singles, mask: Flags, is_rich: bool, is_side: bool
) -> None:
    _observe(fleet, task, seen, mask, is_rich, is_side)


class SideCopies(PlacementCopies):
    """It is plain placement unless some device that sends tasks has a `speed`."""

    _side_hook, _side_listener = Hook(step), Policy("the agent", None, finished=Hook(_note_outcome))

    options = {"lending": "adaptive"}  # noqa: RUF012
    _joint: JointStudy | None = None

    def _describe(self, inputs: Inputs) -> tuple[list[str], Any, int]:
        sources = inputs.workload and inputs.workload.sources
        (self._lender,) = entrants([self.options["lending"]], ["lending"])["lending"]
        choices, high, steps = super()._describe(inputs)
        if not (sources and sources.figure("speed").any()):
            return choices, high, steps
        self._joint, self.step_hook = JointStudy(inputs, logging.DEBUG), self._side_hook
        more = [1.0, *[1.0 if self.is_rich else LONGEST_WAIT] * (MORE - 1)]
        return [*choices, *SIDES], np.append(high, more), 2 * steps

    def _new_episode(self, copy: int, seed: int) -> tuple[Any, Struct]:
        if (study := self._joint) is None:
            return super()._new_episode(copy, seed)
        tasks, rng = study.workload.whole(seed), stream(seed, "choices")
        lent = study.lend(self._lender, seed, tasks.arrival[-1], lambda _: None)
        placing = placement.Simulation(
            study.placing.site(seed),
            self._side_listener,
            None,
            rng,
            len(tasks.arrival),
            keep_log=True,
        )
        run = Simulation(placing, study.sources, tasks, lent.outcome.log, ASK)
        world, beta = placing.world, study.placing.settings.beta
        inner = Episode(board=self.board, copy=copy, world=world, rough=run.joint.rough, beta=beta)
        episode = SideEpisode(placing=inner, joint=run.joint)
        world.policy.state = episode.address
        return run, episode
