"""A resource manager for the network's edge."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fogline.errors import InputError

__version__ = "0.1.0"
__all__ = ["Comparison", "InputError", "Trained", "compare", "reproduce", "train"]

if TYPE_CHECKING:
    from fogline.learning.policy_file import Trained
    from fogline.study.comparison import Comparison, compare
    from fogline.study.reproduce.papers import reproduce
    from fogline.study.training import train

# Each name is imported on first use, so that `import fogline` does not load Numba.
_HOMES = {
    "Comparison": "study.comparison",
    "Trained": "learning.policy_file",
    "compare": "study.comparison",
    "reproduce": "study.reproduce.papers",
    "train": "study.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fogline' has no attribute {name!r}")
    return getattr(import_module(f"fogline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
