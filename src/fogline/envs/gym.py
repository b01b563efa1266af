"""The environments as Gymnasium knows them: one copy, or a vector of them."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from fogline.envs.copies import Board, Copies, outcomes_by_copy, step_all
from fogline.envs.lending import LendingCopies
from fogline.envs.placement import PlacementCopies
from fogline.errors import InputError

_COPIES: dict[str, type[Copies]] = {"placement": PlacementCopies, "lending": LendingCopies}
Array = NDArray[Any]


class _Stepper:
    """Python's part of a step is most of its cost, so the board's arrays are kept at hand."""

    def _open(self, decision: str, count: int, options: dict[str, Any]) -> tuple[Any, Any]:
        self._copies = copies = _COPIES[decision](count, **options)
        self.choices = copies.choices
        self._take_up_board()
        observations = gymnasium.spaces.Box(0, copies.high.astype(np.float32), dtype=np.float32)
        return observations, gymnasium.spaces.Discrete(len(copies.choices))

    def _take_up_board(self) -> None:
        board = self._board = self._copies.board
        self._actions, self._ended, self._rewards = board.actions, board.ended, board.rewards
        self._seen, self._masks = board.observations, board.masks
        self._was_invalid, self._outcomes = board.was_invalid, np.asarray(board.outcomes)
        self._observation, self._mask = self._seen[0], self._masks[0]

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if not isinstance(v, np.ndarray | Board)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._take_up_board()

    def _restart(self, copy: int, seed: int | None, rng: np.random.Generator) -> None:
        self._copies.start(copy, int(rng.integers(2**32, 2**62)) if seed is None else seed)
        self._outcomes = np.asarray(self._board.outcomes)

    def _step(self, actions: Any) -> int:
        """Gives the count of tasks that ended."""
        count = step_all(self._board)
        if count < 0:
            raise InputError(f"An action must be from 0 to {len(self.choices) - 1}.")
        self._copies.remember(actions)
        self._copies.binding.check()
        return count


class Single(_Stepper, gymnasium.Env[Array, np.int64]):
    def __init__(self, decision: str, render_mode: None = None, **options: Any) -> None:
        self.observation_space, self.action_space = self._open(decision, 1, options)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._restart(0, seed, self.np_random)
        return self._observation.copy(), {"action_mask": self.action_masks()}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._ended.item():
            raise gymnasium.error.ResetNeeded("The episode is over. Call reset().")
        self._actions[0] = action
        count = self._step(self._actions.item())
        finished = [
            {"task": task, "machine": machine, "delay": delay}
            for _, task, machine, delay in map(self._outcomes.item, range(count))
        ]
        info = {
            "action_mask": self._mask.copy(),
            "finished": finished,
            "was_invalid": self._was_invalid.item(),
        }
        if is_over := self._ended.item():
            info["figures"] = self._copies.figures(0)
        return self._observation.copy(), self._rewards.item(), is_over, False, info

    def action_masks(self) -> Array:
        return self._mask.copy()


class Vector(_Stepper, VectorEnv[Array, Array, Array]):
    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self, decision: str, num_envs: int = 1, render_mode: None = None, **options: Any
    ) -> None:
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = self._open(
            decision, num_envs, options
        )
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        """The copies take the seeds from `seed` up, or those of a list."""
        seeds = range(seed, seed + self.num_envs) if isinstance(seed, int) else seed
        super().reset(seed=seeds[0] if seeds else None)
        for copy in range(self.num_envs):
            self._restart(copy, seeds[copy] if seeds else None, self.np_random)
        return self._seen.copy(), {"action_mask": self.action_masks()}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        self._actions[:], over = actions, self._ended.nonzero()[0]
        count = self._step(self._actions.astype(np.int32))
        tasks, machines, delays = outcomes_by_copy(self._board, count)
        info: dict[str, Any] = {"finished": {"task": tasks, "machine": machines, "delay": delays}}
        for copy in over.tolist():
            self._restart(copy, None, self.np_random)
        for copy in self._ended.nonzero()[0].tolist():
            self._add_info(info, {"figures": self._copies.figures(copy)}, copy)
        info |= {"action_mask": self.action_masks(), "was_invalid": self._was_invalid.copy()}
        return (
            self._seen.copy(),
            self._rewards.copy(),
            self._ended.copy(),
            np.zeros(self.num_envs, bool),
            info,
        )

    def action_masks(self) -> Array:
        return self._masks.copy()
