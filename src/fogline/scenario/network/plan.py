"""A network as one seed draws it, and as it is declared to policies."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fogline.scenario.network.topology import Topology

TIERS = ("edge", "fog", "cloud")
ON_DEVICE = -1  # in place of the location that a following asset first comes from


@dataclass(frozen=True)
class Fetched:
    """For each asset."""

    sizes: NDArray[np.float64]  # 0 for one that every machine has on its disk
    origins: NDArray[np.int64]
    follows: NDArray[np.bool_]


@dataclass(frozen=True)
class NetworkPlan:
    topology: Topology
    bandwidth: NDArray[np.float64]  # of each way
    machine_at: NDArray[np.int64]
    tier: NDArray[np.int64]  # each machine's place in TIERS
    is_star: bool  # it is only the one location that workflows need
    is_fair: bool
    devices: int
    moves: bool
    fails_at_handover: bool
    fetched: Fetched


def tiers_of(hops: NDArray[np.int64], stated: list[str | None]) -> NDArray[np.int64]:
    """By each machine's fewest hops from any device: the nearest are the edge, the farthest the cloud.

    If all are equally far, they are the edge only within a hop.
    """
    is_edge = (hops == hops.min()) & (hops.min() < max(hops.max(), 2))
    found = np.where(is_edge, 0, np.where(hops == hops.max(), 2, 1))
    if "cloud" in stated:
        found = np.minimum(found, 1)
    return np.array(
        [TIERS.index(tier) if tier else n for tier, n in zip(stated, found.tolist(), strict=True)]
    )
