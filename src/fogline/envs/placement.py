"""Placement as an environment. Each step answers one of the engine's questions, and plays to the next."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from fogline.compiled.functions import Hook, call, from_address, helper
from fogline.compiled.lanes import WIDE, prefetch
from fogline.compiled.structs import Floats, Struct, move_into, numba_type
from fogline.engine.loop import ASKS_SIDE, GENERAL, LATEST, PAUSED
from fogline.engine.simulation import Simulation
from fogline.engine.world import ASK, Options, World
from fogline.envs.copies import START, Board, Copies
from fogline.envs.observations import (
    FOR_SIDES,
    LONGEST_WAIT,
    SIDES,
    allowed_from,
    observe,
    width_of,
)
from fogline.errors import InputError
from fogline.models.slots import next_to_end
from fogline.own.compiling import REWARD_PLACEMENT
from fogline.placement.fleet import FINISHED, Fleet, Task, new_fleet
from fogline.placement.forecast import delay_range, least_delay
from fogline.placement.policies.base import Policy
from fogline.placement.policies.paper import blend, utilisation
from fogline.scenario.distributions import stream
from fogline.scenario.inputs import Inputs
from fogline.study.entrants import entrants
from fogline.study.joint import JointStudy
from fogline.study.placement import PlacementStudy

_STRUCTS = 2400  # bytes at the start of an arena


class Episode(Struct):
    board: Board
    copy: int
    world: World
    options: Options
    loop: int  # the address of the engine's
    beta: float
    yardsticks: Floats  # by task: its estimate when its side was chosen, or 0 if none was
    is_side: bool = False  # whether that is what the agent is being asked
    delay: float = 0.0  # predicted for the machine that it has just chosen
    shortest: float = 0.0  # and the range of that, over those that it might have
    longest: float = 0.0


def step(episode: Episode, action: int) -> int:
    board, copy, world, options = episode.board, episode.copy, episode.world, episode.options
    if action != START:
        _look_ahead(board, copy)
        _answer(episode, world.fleet.tickets[options.asked], action)
    status = call(episode.loop, (world, options, len(world.arrival), LATEST))
    if status == PAUSED:
        return 1
    episode.is_side, task = status == ASKS_SIDE, world.fleet.tickets[options.asked]
    seen, mask = board.observations[copy], board.masks[copy]
    observe(world.fleet, task, seen, mask, board.is_rich, episode.is_side)
    return 0


@helper
def _answer(episode: Episode, task: Task, action: int) -> None:
    board, copy, fleet = episode.board, episode.copy, episode.world.fleet
    allowed = allowed_from(board.masks[copy], action)
    board.was_invalid[copy], board.rewards[copy] = allowed != action, 0.0
    if episode.is_side:
        episode.options.answer = allowed - len(fleet.slots)
        episode.yardsticks[task.number] = max(task.estimate, 1e-9)
    else:
        episode.options.answer, episode.delay = allowed, least_delay(fleet, allowed, task)
        episode.shortest, episode.longest = delay_range(fleet, task)


def _placed(fleet: Fleet, task: Task, episode: Episode) -> None:
    """Eq 10. A task whose side was chosen earns nothing yet, or offloading would be paid twice."""
    if not _chose_side(episode, task):
        papers = blend(
            episode.beta, utilisation(fleet), episode.delay, episode.shortest, episode.longest
        )
        _earn(episode, task, episode.delay, papers)


def _ended(fleet: Fleet, task: Task, delay: float, episode: Episode) -> None:
    board = episode.board
    outcome = board.outcomes[board.outcome_count]
    outcome.env, outcome.task, outcome.machine = episode.copy, task.number, task.machine
    outcome.delay = delay if task.outcome == FINISHED else np.nan
    board.outcome_count += 1
    if _chose_side(episode, task):
        unit = episode.yardsticks[task.number]
        _earn(episode, task, delay, unit / (unit + delay) * (task.outcome == FINISHED))


@helper
def _chose_side(episode: Episode, task: Task) -> bool:
    return len(episode.yardsticks) > 0 and episode.yardsticks[task.number] > 0


@helper
def _earn(episode: Episode, task: Task, delay: float, usual: float) -> None:
    own = episode.board.reward
    if own.entry:
        own.argument = delay
        call(own.entry, (episode.world.fleet, task, own))
    episode.board.rewards[episode.copy] += own.result if own.entry else usual


_episode_at = from_address(numba_type(Episode))


@helper
def _look_ahead(board: Board, copy: int) -> None:
    """Many copies do not fit the nearer caches, so fetch what the next ones will read."""
    if copy + 2 >= len(board.actions) or board.ended[copy + 1]:
        return
    for line in range(0, _STRUCTS, 64):
        prefetch(board.arenas[copy + 2], line)
    episode, machine = _episode_at(board.episodes[copy + 1]), board.actions[copy + 1]
    world, fleet = episode.world, episode.world.fleet
    for ticket in (episode.options.asked, fleet.spare, next_to_end(world.slots)):
        prefetch(fleet.tickets, ticket)
        prefetch(world.progress, ticket)
    prefetch(fleet.machines, machine)
    prefetch(world.hosts, machine)
    prefetch(world.links.links, machine)
    prefetch(world.slots.processors, machine)
    prefetch(world.kind, world.born)
    for column in (world.arrival, world.size, world.runtime):
        prefetch(column, world.born)
    for column in (fleet.bandwidth, fleet.speed, fleet.boot):
        prefetch(column, machine)
    scanned = (
        fleet.link_free,
        fleet.slot_free,
        fleet.seconds_per_byte,
        fleet.slowness,
        fleet.sleeps_at,
    )
    for first in range(0, min(len(fleet.slots), 128), WIDE):
        for column in scanned:
            prefetch(column, first)
        prefetch(fleet.tasks, first)
        prefetch(fleet.slots, first)


class PlacementCopies(Copies):
    decision, default_scenario = "placement", "offloading-paper"
    step_hook, reward_role = Hook(step), REWARD_PLACEMENT
    options = {"lending": "adaptive"}  # noqa: RUF012
    _agent, _listener = Policy("the agent", None, placed=Hook(_placed)), Hook(_ended)

    def _describe(self, inputs: Inputs) -> tuple[list[str], Any, int]:
        if (workload := inputs.workload) is None:
            raise InputError(f"{inputs.scenario.name}: has no placement half.")
        self._study = study = PlacementStudy(inputs)
        self._has_sides = bool(workload.sources and workload.sources.figure("speed").any())
        (self._lender,) = entrants([self.options["lending"]], ["lending"])["lending"]
        is_joint = self._has_sides and inputs.scenario.lends
        self._joint = JointStudy(inputs, logging.DEBUG) if is_joint else None
        site = study.truth(0).site
        slots, width = site.slots, width_of(new_fleet(site, stream(0, "choices")), True)
        paper = np.column_stack([np.full(len(slots), LONGEST_WAIT), slots]).ravel()
        high = np.ones(width * len(slots)) if self.is_rich else paper
        if not self._has_sides:
            return study.machines, high, workload.count
        more = [1.0, *[1.0 if self.is_rich else LONGEST_WAIT] * (FOR_SIDES - 1)]
        return [*study.machines, *SIDES], np.append(high, more), 2 * workload.count

    def _new_episode(self, copy: int, seed: int) -> tuple[Any, Struct]:
        study, joint = self._study, self._joint
        rates = joint.lend(self._lender, seed, lambda _: None).outcome.log if joint else None
        # An agent is rewarded from the first task on, so an episode has no warm-up.
        plan = replace(study.plan(seed, False, rates), warm_up=0.0, is_general=True)
        run = Simulation(study.truth(seed), self._agent, None, stream(seed, "choices"), plan)
        run.feed(study.workload.whole(seed))
        self.make_room(plan.tasks)
        world, options, arena = run.world, run.options, self.board.arenas[copy]
        assert options is not None
        options.runs_here, options.listener = ASK * self._has_sides, self._listener.address
        episode = Episode(
            board=self.board,
            copy=copy,
            world=world,
            options=options,
            loop=GENERAL.address,
            beta=study.settings.beta,
            yardsticks=np.zeros(plan.tasks * self._has_sides),
        )
        if not run.models:  # whose addresses would go stale
            arena[:] = 0
            parts = (world.fleet, world.policy, world.links, world.slots, world.slots.agenda)
            move_into(arena, [episode, world, options, *parts, world.tally, world.tally.delays])
        world.policy.state = episode.address
        return run, episode
