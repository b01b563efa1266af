"""The papers that can be reproduced."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from fogline.errors import InputError, quote, suggest
from fogline.scenario.loading import plain_values
from fogline.scenario.serving import is_secret, without_secrets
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
    changes = {key: each for key, each in plain_values(set or {}).items() if not is_secret(key)}
    found = _PAPERS[paper](seed_list(seeds), dict(set or {}), Runner(threads, progress))
    return replace(found, changes={key: without_secrets(changes[key], key) for key in changes})
