"""The cooperation paper's learner: its Algorithm 2, with the numbers of its equations.

Each fragment has a table Q(i, k) of needy device i and helper k. Column 0 is for finding no
helper, so that Eq 8 passes the penalty back to the choices that led to it.
"""

import hashlib
from typing import Self

import numpy as np
from pydantic import ValidationError

from fogline.compiled.chance import below, uniform
from fogline.compiled.functions import Hook, helper
from fogline.compiled.lanes import prefetch
from fogline.compiled.structs import Ints, Row, Rows, Singles, Struct, rows
from fogline.errors import InputError
from fogline.learning.policy_file import Trained
from fogline.lending.books import NONE, Ledger, new_ledger
from fogline.lending.ledger import count_able
from fogline.lending.policies.base import Policy
from fogline.scenario.city import SURPLUS, City
from fogline.scenario.lending import Learning

MAX_CELLS = 40_000_000


class _Agent(Row):
    """One fog node."""

    steps: int  # n: the instants at which it has chosen
    chose_at: float
    cell: int  # of its latest choice, which it learns from once it sees the next state
    reward: float
    punishment: int


class Tables(Struct):
    q: Singles
    visits: Singles
    row: Ints  # where each device's row starts
    lower: Ints
    agents: Rows[_Agent]
    gamma: float
    epsilon_decay: float
    learns: bool = False
    explores_until: int = 0  # so many steps


def ask(ledger: Ledger, device: int, tables: Tables) -> int:
    needy = ledger.devices[device]
    need, home, agent = (
        needy.need,
        ledger.fragments[needy.fragment],
        tables.agents[needy.fragment],
    )
    for cell in range(tables.row[device], tables.row[device + 1], 16):
        prefetch(tables.q, cell)
    explores = False
    if tables.learns:
        agent.steps += agent.chose_at != ledger.now
        agent.chose_at = ledger.now
        epsilon = agent.steps**-tables.epsilon_decay  # Eq 1
        explores = agent.steps <= tables.explores_until and uniform(ledger.chance) < epsilon
    # The feasible set is free of the threshold rule, which the node has to learn from blame.
    cell = chosen = tables.row[device]
    lender, best, ties = NONE, -np.inf, 0
    for at in range(home.shelves, home.shelves_end):
        shelf = ledger.shelves[at]
        for candidate in range(shelf.first, shelf.end):
            cell += 1
            if ledger.spare[candidate] >= need:
                value = tables.q[cell]
                if value > best:
                    best, ties = value, ties if explores else 0
                if explores or value == best:  # Eq 2, with ties at random
                    ties += 1
                    if ties == 1 or not below(ledger.chance, ties):
                        chosen, lender = cell, candidate
    if tables.learns:
        _learn(tables, agent, tables.q[chosen] if lender == NONE else best)
        agent.cell = chosen
        prefetch(tables.visits, chosen)
        agent.punishment = punishment(ledger, device, lender, tables.lower)
    return lender


def answered(ledger: Ledger, device: int, tables: Tables) -> None:
    if tables.learns:
        agent = tables.agents[ledger.devices[device].fragment]
        agent.reward = content(ledger, device) - agent.punishment  # Eq 7


@helper
def punishment(ledger: Ledger, device: int, lender: int, lower: Ints) -> int:
    """For a choice that is about to be made: the penalty (Eq 5), punish (Eq 4) or blame (Eq 6)."""
    if lender == NONE:
        return lower[device]
    home = ledger.fragments[ledger.devices[device].fragment]
    end = ledger.devices[lender].peers if home.first <= lender < home.end else home.low_end
    return count_able(ledger, home.first + 1, end, ledger.devices[device].need)


@helper
def content(ledger: Ledger, device: int) -> int:
    """Eq 3: how many in a device's fragment are normal, or helped."""
    home = ledger.fragments[ledger.devices[device].fragment]
    return home.end - home.first - 1 - home.unserved


def count_lower(city: City) -> Ints:
    """ddp: for each device, how many in its fragment have a lower priority."""
    rank = city.fragment << 32 | city.priority - SURPLUS
    ranks = np.sort(rank)
    return np.searchsorted(ranks, rank) - np.searchsorted(ranks, city.fragment << 32) - 1


@helper
def _learn(tables: Tables, agent: _Agent, future: float) -> None:
    if agent.cell != NONE:
        tables.visits[agent.cell] += 1
        alpha = 1 / tables.visits[agent.cell]  # Eq 9
        goal = agent.reward + tables.gamma * future
        tables.q[agent.cell] += alpha * (goal - tables.q[agent.cell])  # Eq 8


POLICY = Policy("q-learning", Hook(ask), Hook(answered))


def table_widths(city: City) -> Ints:
    """For each device: its helpers and no helper, or 0 if it never borrows."""
    ledger = new_ledger(city, np.random.default_rng(0))
    sizes = ledger.shelves["end"] - ledger.shelves["first"]
    return (np.add.reduceat(sizes, ledger.fragments["shelves"]) + 1)[city.fragment] * city.borrows


class Learner:
    def __init__(self, city: City, options: Learning) -> None:
        widths = table_widths(city)
        if (cells := int(widths.sum())) > MAX_CELLS:
            raise InputError(
                f"q-learning would need {cells:,} values, past its limit of {MAX_CELLS:,}."
            )
        self._city, self._options = city, options
        self._tables = Tables(
            q=np.zeros(cells, np.float32),
            visits=np.zeros(cells, np.float32),
            row=np.append(0, np.cumsum(widths)),
            lower=count_lower(city),
            agents=rows(_Agent, len(city.fragments), cell=NONE, chose_at=-1),
            gamma=options.gamma,
            epsilon_decay=options.epsilon_decay,
        )

    def learning(self, explore_steps: int = 1 << 62) -> Tables:
        return self._tables.replace(learns=True, explores_until=explore_steps)

    def frozen(self) -> Tables:
        return self._tables

    def trained(self) -> Trained:
        settings = {"learning": self._options.model_dump(), "devices": _fingerprint(self._city)}
        return Trained("lending", POLICY.name, settings, {"q": self._tables.q})

    @classmethod
    def restored(cls, trained: Trained, city: City) -> Self:
        try:
            self = cls(city, Learning.model_validate(trained.settings.get("learning")))
        except ValidationError:
            raise trained.damaged("settings") from None
        if trained.policy != POLICY.name:
            raise trained.damaged("policy")
        if trained.settings.get("devices") != _fingerprint(city):
            raise InputError(
                f"{trained.source}: was trained for other devices, priorities or neighbours than"
                " this scenario has. A q-learning policy fits one city: train again."
            )
        self._tables.q[:] = trained.array("q", self._tables.q.shape, np.float32)
        return self


def _fingerprint(city: City) -> str:
    """Of all that decides which row and column of a table mean which devices."""
    is_low = city.priority < city.threshold[city.fragment]
    layout = (
        city.names,
        city.neighbours,
        *(each.tolist() for each in (city.priority, city.lends, city.borrows, is_low)),
    )
    return hashlib.sha256(repr(layout).encode()).hexdigest()
