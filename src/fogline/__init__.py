"""A resource manager for the network's edge."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fogline.errors import InputError, TaskLost
from fogline.registration import register_environments

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Executor",
    "InputError",
    "Plans",
    "Sweep",
    "TaskLost",
    "Trained",
    "agent_policy",
    "check_policy",
    "compare",
    "emergencies",
    "lending_policy",
    "placement_policy",
    "reproduce",
    "sweep",
    "tasks",
    "train",
]

if TYPE_CHECKING:
    from fogline.envs.agents import agent_policy
    from fogline.learning.policy_file import Trained
    from fogline.live.placing.executor import Executor
    from fogline.own.definition import lending_policy, placement_policy
    from fogline.study.checking import check_policy
    from fogline.study.comparison import Comparison, compare
    from fogline.study.exporting import emergencies, tasks
    from fogline.study.plans import Plans
    from fogline.study.reproduce.papers import reproduce
    from fogline.study.sweep.grid import Sweep, sweep
    from fogline.study.training import train

# Each name is imported on first use, so that `import fogline` does not load Numba.
_HOMES = {
    "Comparison": "study.comparison",
    "Executor": "live.placing.executor",
    "Plans": "study.plans",
    "Sweep": "study.sweep.grid",
    "Trained": "learning.policy_file",
    "agent_policy": "envs.agents",
    "check_policy": "study.checking",
    "compare": "study.comparison",
    "emergencies": "study.exporting",
    "lending_policy": "own.definition",
    "placement_policy": "own.definition",
    "reproduce": "study.reproduce.papers",
    "sweep": "study.sweep.grid",
    "tasks": "study.exporting",
    "train": "study.training",
}

register_environments()


def __getattr__(name: str) -> Any:
    if name == "kit":
        return import_module("fogline.kit")
    if name not in _HOMES:
        raise AttributeError(f"module 'fogline' has no attribute {name!r}")
    return getattr(import_module(f"fogline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
