"""Lending as an environment: each step finds a lender for one emergency that has just started."""

from typing import Any

import numpy as np

from fogline.compiled.functions import Hook, call, helper, kernel, routine
from fogline.compiled.structs import Flags, Ints, Singles, Struct
from fogline.envs.copies import START, Board, Copies
from fogline.errors import InputError
from fogline.lending.books import NONE, Ledger
from fogline.lending.core import ASK, answer
from fogline.lending.policies.base import HEURISTICS
from fogline.lending.policies.q_learning import content, count_lower, punishment
from fogline.lending.simulation import Simulation
from fogline.lending.world import World, advance
from fogline.own.compiling import REWARD_LENDING
from fogline.scenario.distributions import stream
from fogline.scenario.inputs import Inputs

MAX_DEVICES = 10_000
PAPER, RICH = 2, 5  # numbers for each device


class Episode(Struct):
    board: Board
    copy: int
    world: World
    lower: Ints


def step(episode: Episode, action: int) -> int:
    board, copy, world = episode.board, episode.copy, episode.world
    ledger = world.ledger
    if action != START:
        device, lender = (
            world.policy.asking[world.policy.asked],
            lender_for(board.masks[copy], action),
        )
        board.was_invalid[copy] = not board.masks[copy, action]
        cost = punishment(ledger, device, lender, episode.lower)
        answer(ledger, world.policy, lender)
        board.rewards[copy] = content(ledger, device) - cost
        if board.reward.entry:
            board.reward.argument = board.rewards[copy]
            call(board.reward.entry, (ledger, device, board.reward))
            board.rewards[copy] = board.reward.result
    if advance(world, len(world.events), 1 << 62):
        return 1
    observe(
        ledger,
        world.policy.asking[world.policy.asked],
        board.observations[copy],
        board.masks[copy],
        board.is_rich,
    )
    return 0


@helper
def lender_for(mask: Flags, action: int) -> int:
    """The last action is to borrow nothing, and so is one that its mask forbids."""
    return action if mask[action] and action < len(mask) - 1 else NONE


@routine
def observe(ledger: Ledger, needy: int, seen: Singles, mask: Flags, is_rich: bool) -> None:
    count, need = len(ledger.devices), ledger.devices[needy].need
    home, top = ledger.fragments[ledger.devices[needy].fragment], 1
    for number in range(count):
        mask[number], top = False, max(top, ledger.priority[number])
    mask[count] = True
    for at in range(home.shelves, home.shelves_end):
        for lender in range(ledger.shelves[at].first, ledger.shelves[at].end):
            mask[lender] = ledger.spare[lender] >= need
    for number in range(count):
        at = number * (RICH if is_rich else PAPER)
        seen[at], seen[at + 1] = ledger.devices[number].place != NONE, number == needy
        if is_rich:
            seen[at + 2], seen[at + 3] = (
                mask[number],
                ledger.spare[number] / (ledger.spare[number] + need),
            )
            seen[at + 4] = max(ledger.priority[number], 0) / top


@kernel
def look(ledger: Ledger, needy: int, seen: Singles, mask: Flags, is_rich: bool) -> None:
    observe(ledger, needy, seen, mask, is_rich)


class LendingCopies(Copies):
    decision, default_scenario = "lending", "cooperation-paper"
    step_hook, reward_role = Hook(step), REWARD_LENDING

    def _describe(self, inputs: Inputs) -> tuple[list[str], Any, int]:
        if inputs.alarms is None:
            raise InputError(f"{inputs.scenario.name}: has no lending half.")
        self._alarms, names = inputs.alarms, inputs.alarms.city.names
        if len(names) > MAX_DEVICES:
            raise InputError(f"The environment takes at most {MAX_DEVICES:,} devices.")
        self._lower = count_lower(inputs.alarms.city)
        high = np.ones(len(names) * (RICH if self.is_rich else PAPER))
        return [*names, "(none)"], high, int(inputs.alarms.expected) + 1

    def _new_episode(self, copy: int, seed: int) -> tuple[Any, Struct]:
        events = self._alarms.events(seed)
        if not events.spells:
            raise InputError(f"Seed {seed} draws no emergency. Lengthen emergencies.duration.")
        run = Simulation(
            self._alarms.city, events, HEURISTICS["none"], None, stream(seed, "lenders")
        )
        run.world.policy.ask = ASK
        return run, Episode(board=self.board, copy=copy, world=run.world, lower=self._lower)
