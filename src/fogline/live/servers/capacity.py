"""How many models a machine holds at once, from those that it has held together and those that it has not."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

_KEPT = 20  # sets of each sort
Sizes = Mapping[str, float]  # by a model's key


@dataclass
class Capacity:
    fitted: list[list[str]] = field(default_factory=list)
    failed: list[list[str]] = field(default_factory=list)
    missed: float = 0.0  # the seconds that requests have lost on slower machines

    def note_fitted(self, keys: Iterable[str]) -> None:
        held = set(keys)
        if len(held) > 1 and not any(held <= set(each) for each in self.fitted):
            self.fitted = [
                *[each for each in self.fitted if set(each) - held][-_KEPT:],
                sorted(held),
            ]
        self.failed = [each for each in self.failed if set(each) - held]

    def note_failed(self, keys: Iterable[str]) -> None:
        tried = set(keys)
        self.failed = [*[each for each in self.failed if tried - set(each)][-_KEPT:], sorted(tried)]
        self.fitted = [each for each in self.fitted if tried - set(each)]

    def bounds(self, has: Iterable[str], sizes: Sizes) -> tuple[float, float]:
        """Its memory is at least the first, and less than the second."""

        def totals(sets: Iterable[Iterable[str]]) -> list[float]:
            return [sum(sizes.get(key, 0.0) for key in each) for each in sets]

        least = max(totals([*self.fitted, *([key] for key in has)]), default=0.0)
        return least, min(totals(self.failed), default=float("inf"))

    def memory(self, has: Sequence[str], sizes: Sizes, declared: float | None) -> float:
        """It is believed to hold only what it has been seen to, or is declared to."""
        least, most = self.bounds(has, sizes)
        return max(least, min(declared or 0.0, most - 1))


def effective_sizes(sizes: Sizes, machines: Sequence[tuple[Capacity, Sequence[str]]]) -> Sizes:
    """Sizes by which each machine's memory explains what it has held.

    A server may limit the number of its models and not their bytes, and runs a model that is too large
    partly from elsewhere. So sizes are cut to a ceiling, the highest that leaves the fewest machines
    unexplained. At the lowest all models count alike.
    """
    best, fewest = sizes, len(machines) + 1
    for ceiling in sorted(set(sizes.values()), reverse=True):
        cut = {key: min(size, ceiling) for key, size in sizes.items()}
        bounds = (capacity.bounds(has, cut) for capacity, has in machines)
        if (unexplained := sum(least >= most for least, most in bounds)) < fewest:
            best, fewest = cut, unexplained
        if not fewest:
            break
    return best
