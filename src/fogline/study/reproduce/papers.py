"""The papers that can be reproduced."""

from collections.abc import Iterable, Mapping
from typing import Any

from fogline.errors import InputError, quote, suggest
from fogline.study.comparison import seed_list
from fogline.study.jobs import Runner
from fogline.study.reproduce.claims import Reproduction
from fogline.study.reproduce.cooperation import cooperation
from fogline.study.reproduce.offloading import offloading

_PAPERS = {"offloading": offloading, "cooperation": cooperation}


def reproduce(
    paper: str,
    *,
    seeds: int | Iterable[int] = 10,
    set: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Reproduction:
    """Rerun a paper's experiments. `set` changes keys of the paper's built-in scenario."""
    if paper not in _PAPERS:
        raise InputError(f"{quote(paper)} is not a paper. {suggest(paper, _PAPERS)}")
    return _PAPERS[paper](seed_list(seeds), dict(set or {}), Runner(threads, progress))
