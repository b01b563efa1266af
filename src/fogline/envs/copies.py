"""Several copies of an environment, stepped in one compiled call."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from fogline.compiled.callback import Callback
from fogline.compiled.functions import Hook, call, kernel
from fogline.compiled.lanes import padded
from fogline.compiled.structs import (
    ByteGrid,
    FlagGrid,
    Flags,
    FloatGrid,
    Floats,
    IntGrid,
    Ints,
    Row,
    Rows,
    SingleGrid,
    Struct,
    rows,
)
from fogline.errors import InputError, quote, suggest
from fogline.own.binding import Binding
from fogline.own.compiling import Role
from fogline.scenario.inputs import Inputs, read_inputs
from fogline.scenario.loading import Source, load_scenario
from fogline.scenario.windows import Excerpt

MAX_STEPS = 100_000_000  # of one episode, times the copies
_ARENA = (
    65 * 1024
)  # bytes for each copy's small arrays; no power of two, which would thrash the cache
PLAYED: set[Excerpt] = set()  # of logs, by this process's environments
_log = logging.getLogger("fogline")
START = -1  # in place of an action, to get the first observation


class Outcome(Row):
    """A task that has ended."""

    env: int
    task: int
    machine: int
    delay: float  # NaN if it was dropped


class Board(Struct):
    """What the copies read and write; a row for each."""

    hook: int  # (episode, action) → whether it has ended
    episodes: Ints  # their addresses
    actions: Ints
    observations: SingleGrid
    masks: FlagGrid
    rewards: Floats
    ended: Flags
    was_invalid: Flags
    outcomes: Rows[Outcome]  # of the latest step, in all copies
    outcome_count: int = 0
    arenas: ByteGrid
    is_rich: bool
    reward: Callback  # the user's own, if any


@kernel
def step_all(board: Board) -> int:
    """Step each copy that has not ended. Returns the count of outcomes, or -1 for a bad action."""
    for copy in range(len(board.actions)):
        if not (board.ended[copy] or 0 <= board.actions[copy] < board.masks.shape[1]):
            return -1
    board.outcome_count = 0
    for copy in range(len(board.actions)):
        if not board.ended[copy]:
            board.ended[copy] = call(board.hook, (board.episodes[copy], board.actions[copy])) != 0
    return board.outcome_count


@kernel
def outcomes_by_copy(board: Board, count: int) -> tuple[IntGrid, IntGrid, FloatGrid]:
    """Tasks, machines and delays, a row for each copy, padded with -1 and NaN."""
    places, widest = np.zeros(count, np.int64), min(count, 1)
    for at in range(1, count):
        places[at] = (places[at - 1] + 1) * (board.outcomes[at].env == board.outcomes[at - 1].env)
        widest = max(widest, places[at] + 1)
    shape = (len(board.actions), widest)
    tasks, machines, delays = np.full(shape, -1), np.full(shape, -1), np.full(shape, np.nan)
    for at in range(count):
        outcome = board.outcomes[at]
        cell = (outcome.env, places[at])
        tasks[cell], machines[cell], delays[cell] = outcome.task, outcome.machine, outcome.delay
    return tasks, machines, delays


@kernel
def _start(board: Board, copy: int) -> None:
    board.ended[copy] = call(board.hook, (board.episodes[copy], START)) != 0


@kernel
def _replay(board: Board, copy: int, actions: Ints) -> None:
    for action in actions:
        board.outcome_count = 0
        if not board.ended[copy]:
            board.ended[copy] = call(board.hook, (board.episodes[copy], action)) != 0


class Copies:
    """The part of an environment that does not depend on Gymnasium."""

    decision: ClassVar[str]
    default_scenario: ClassVar[str]
    step_hook: Hook
    reward_role: ClassVar[Role]
    options: dict[str, Any] = {}  # noqa: RUF012 (a subclass's own, with their defaults)

    def __init__(
        self,
        count: int,
        scenario: Source = None,
        set: Mapping[str, Any] | None = None,
        observation: str = "paper",
        reward: Callable[..., float] | None = None,
        **options: Any,
    ) -> None:
        if observation not in ("paper", "rich"):
            raise InputError(
                f"{quote(observation)} is no observation. {suggest(observation, ['paper', 'rich'])}"
            )
        for key in options.keys() - self.options.keys():
            raise TypeError(f"the environment has no option {key!r}")
        self.options = self.options | options
        loaded = load_scenario(self.default_scenario if scenario is None else scenario, set)
        inputs = read_inputs(loaded)
        self._open(count, inputs, observation == "rich", reward)
        self._note_log(inputs)

    def __getstate__(self) -> dict[str, Any]:
        """Compiled state holds addresses. So a copy gets each episode's seed and actions, and replays."""
        past = np.array(self._actions, np.int64).reshape(-1, len(self._runs))
        episodes = [
            each and (each[0], past[each[1] - self._forgotten :, n])
            for n, each in enumerate(self._began)
        ]
        return {"opened": self._opened, "episodes": episodes, "options": self.options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.options = state["options"]
        self._open(*state["opened"])
        longest = max((len(each[1]) for each in state["episodes"] if each), default=0)
        past = np.zeros((longest, len(self._runs)), np.int64)
        for copy, (seed, actions) in ((n, e) for n, e in enumerate(state["episodes"]) if e):
            self.start(copy, seed)
            _replay(self.board, copy, np.ascontiguousarray(actions))
            past[longest - len(actions) :, copy] = actions
            self._began[copy] = seed, longest - len(actions)
        self._actions.extend(past.tolist())

    def _open(
        self, count: int, inputs: Inputs, is_rich: bool, reward: Callable[..., float] | None
    ) -> None:
        self._opened, self.is_rich = (count, inputs, is_rich, reward), is_rich
        self.choices, self.high, steps = self._describe(inputs)
        if not 0 < steps * count <= MAX_STEPS:
            raise InputError(
                f"{count:,} copies of {steps:,} steps are outside the limit of {MAX_STEPS:,} in all."
            )
        self.binding = Binding("The reward", self.choices if self.decision == "lending" else None)
        self.board = Board(
            hook=self.step_hook.address,
            episodes=np.zeros(count, np.int64),
            actions=np.zeros(count, np.int64),
            observations=np.zeros((count, len(self.high)), np.float32),
            masks=np.zeros((count, len(self.choices)), bool),
            rewards=np.zeros(count),
            ended=np.ones(count, bool),
            was_invalid=np.zeros(count, bool),
            outcomes=rows(Outcome, 0),
            arenas=padded(np.zeros((count, _ARENA // 8), np.int64)).view(np.uint8),
            is_rich=self.is_rich,
            reward=self.binding.callback(self.reward_role, reward) if reward else Callback(),
        )
        if reward:
            self.binding.announce()
        self._runs: list[Any] = [None] * count
        self._began: list[tuple[int, int] | None] = [None] * count  # each episode's seed and step
        self._actions: list[Any] = []  # of each step, since the oldest episode began
        self._forgotten = 0  # steps before those

    def make_room(self, tasks: int) -> None:
        """For so many tasks of each copy to end in one step."""
        if len(self.board.outcomes) < (needed := tasks * len(self._runs)):
            self.board.outcomes = rows(Outcome, needed + needed // 4)

    def remember(self, actions: Any) -> None:
        self._actions.append(actions)

    def start(self, copy: int, seed: int) -> None:
        """Begin an episode with the fleet or city, and the events, that `compare` has for a seed."""
        run, episode = self._new_episode(copy, seed)
        self._runs[copy], self.board.episodes[copy] = (run, episode), episode.address
        self.board.rewards[copy], self.board.was_invalid[copy] = 0, False
        self.board.outcome_count = 0
        _start(self.board, copy)
        self._began[copy] = seed, self._forgotten + len(self._actions)
        if copy == 0:  # which is often enough
            oldest = min(each[1] for each in self._began if each)
            del self._actions[: oldest - self._forgotten]
            self._forgotten = oldest

    def figures(self, copy: int) -> dict[str, float]:
        return self._runs[copy][0].measure().figures

    def _note_log(self, inputs: Inputs) -> None:
        """A log's events are the same on every seed, so other seeds are no other events."""
        is_placing = self.decision == "placement"
        events = inputs.workload if is_placing else inputs.alarms
        if events and events.excerpt:
            PLAYED.add(events.excerpt)
            key = "tasks" if is_placing else "emergencies"
            if not getattr(inputs.scenario, key).window:
                _log.warning(
                    f"Every seed plays the same {key}, those of the file. To judge an agent on others"
                    f' than it learned from, train with set={{"{key}.window": [0, 0.5]}}.'
                )

    def _describe(self, inputs: Inputs) -> tuple[list[str], Any, int]:
        """The name of each action, each observation's upper bound, and an episode's steps."""
        raise NotImplementedError

    def _new_episode(self, copy: int, seed: int) -> tuple[Any, Struct]:
        raise NotImplementedError
