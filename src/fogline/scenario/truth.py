"""What only the simulated world knows of one seed: how links and speeds will change, and what will fail."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fogline.compiled.structs import Rows
from fogline.scenario.city import City
from fogline.scenario.distributions import Distribution, Mixture, stream
from fogline.scenario.fields import SMALLEST
from fogline.scenario.network.plan import ON_DEVICE, Fetched, NetworkPlan, tiers_of
from fogline.scenario.network.whereabouts import Itineraries, Whereabouts
from fogline.scenario.outages import Failures, OutageEvent
from fogline.scenario.schema import Scenario
from fogline.scenario.site import Site, as_declared, draw_site
from fogline.scenario.sources import Sources
from fogline.scenario.steps import Steps
from fogline.scenario.workload import Workload


@dataclass(frozen=True)
class Senders:
    """The devices that tasks are born on. Each column has a value for each row of the city."""

    city: City
    number: NDArray[np.int64]  # in the scenario's order
    speed: NDArray[np.float64]  # 0 for a device that runs no task
    bandwidth: NDArray[np.float64]  # of a link of its own, or 0
    link_steps: list[Steps | None]
    has_uplink: NDArray[np.bool_]
    streams: NDArray[np.bool_]
    watts: NDArray[np.float64]  # device × (computing, sending)


@dataclass(frozen=True)
class Places:
    """What is hidden of a network."""

    link_steps: list[Steps | None]  # for each way
    outages: Rows[OutageEvent] | None  # whose machines are links
    itineraries: Itineraries


@dataclass(frozen=True)
class Truth:
    site: Site
    link_steps: list[Steps | None]  # for each machine
    speed_steps: list[Steps | None]
    watts: NDArray[np.float64]  # machine × (idle, busy)
    outages: Rows[OutageEvent] | None
    senders: Senders | None
    has_urgent: bool  # whether a task may be urgent
    loads: NDArray[np.float64]  # the seconds that each asset takes
    places: Places | None = None

    @property
    def plans_uploads(self) -> bool:
        """Whether an upload's end is certain, and no news to a policy, from when it is sent."""
        site = self.site
        return not (
            site.drops or site.rooms or site.network or self.has_urgent or any(self.link_steps)
        )

    @property
    def is_plain(self) -> bool:
        kinds = self.site.kinds
        changes = any(self.speed_steps) or self.outages is not None or self.senders is not None
        has_more = kinds.have_deadlines or "estimate" in kinds.columns or self.site.replies
        return self.plans_uploads and not (changes or has_more)

    def at_best(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each machine's greatest bandwidth, and greatest speed, at any time."""
        return peaks(self.site.bandwidth, self.link_steps), peaks(self.site.speed, self.speed_steps)


def peaks(declared: NDArray[np.float64], steps: list[Steps | None]) -> NDArray[np.float64]:
    most = {each: each.rates.max() if each else 0 for each in set(steps)}
    return np.maximum(declared, [most[each] for each in steps])


def draw_truth(
    scenario: Scenario,
    workload: Workload,
    failures: Failures | None,
    seed: int,
    purpose: str = "judging",
    has_rooms: bool = False,
    link_failures: Failures | None = None,
) -> Truth:
    machines = [entry for entry in scenario.machines for _ in range(entry.how_many)]
    watts = [
        (m.idle_watts, m.idle_watts if m.busy_watts is None else m.busy_watts) for m in machines
    ]
    site, places = draw_site(scenario, workload.kinds, seed, has_rooms), None
    if scenario.topology and workload.sources and (whereabouts := workload.sources.whereabouts):
        site = replace(site, network=_draw_network(scenario, workload, whereabouts, seed))
        places = Places(
            list(map(_steps, scenario.topology.bandwidths)),
            link_failures.events(seed, purpose) if link_failures else None,
            whereabouts.draw(seed, purpose, workload.span),
        )
    return Truth(
        site=site,
        places=places,
        link_steps=[_steps(each.bandwidth) for each in machines],
        speed_steps=[_steps(each.speed) for each in machines],
        watts=np.array(watts),
        outages=failures.events(seed, purpose) if failures else None,
        senders=_draw_senders(workload.sources, seed) if workload.sources else None,
        has_urgent=bool(workload.sources and workload.sources.alarms),
        loads=_draw_loads(workload, seed),
    )


def _draw_network(
    scenario: Scenario, workload: Workload, whereabouts: Whereabouts, seed: int
) -> NetworkPlan:
    """Both ways of a link share a draw of its bandwidth."""
    topology, movement, needs = scenario.topology, scenario.movement, workload.kinds.needs
    assert topology is not None
    figures, assets = list(map(as_declared, topology.bandwidths)), needs.entries if needs else []
    ways = list(zip(topology.link.tolist(), figures, strict=True))
    distinct = {way: number for number, way in enumerate(dict.fromkeys(ways))}
    drawn = Mixture([*(each for _, each in distinct), Distribution()]).draw(
        stream(seed, "network"), np.arange(len(distinct))
    )
    machines = [entry for entry in scenario.machines for _ in range(entry.how_many)]
    at = np.array([topology.find("at", each.at or "")[0] for each in machines], np.int64)
    return NetworkPlan(
        topology=topology,
        bandwidth=drawn.clip(SMALLEST)[[distinct[way] for way in ways]],
        machine_at=at,
        tier=tiers_of(whereabouts.hops[at], [each.tier for each in machines]),
        is_star=not scenario.has_network,
        is_fair=not scenario.network or scenario.network.sharing == "fair",
        devices=len(whereabouts.homes),
        moves=movement is not None,
        fails_at_handover=bool(movement and movement.on_handover == "fail"),
        fetched=Fetched(
            np.array([each.size or 0.0 for each in assets], float),
            np.array(
                [topology.find("from", e.origin)[0] if e.origin else ON_DEVICE for e in assets],
                np.int64,
            ),
            np.array([each.follows for each in assets], bool),
        ),
    )


def _draw_loads(workload: Workload, seed: int) -> NDArray[np.float64]:
    """One that declares no load takes the mean of its own in the trace, or else of all."""
    needs, trace = workload.kinds.needs, workload.trace
    if not (needs and needs.assets):
        return np.zeros(0)
    count = len(needs.assets)
    loads = Mixture([each or Distribution() for each in needs.loads]).draw(
        stream(seed, "loads"), np.arange(count)
    )
    if "load" in trace and "asset" in needs.of_kinds:
        asset = trace["asset"] if "asset" in trace else needs.of_kinds["asset"][trace["kind"]]
        is_given = (asset >= 0) & (trace["load"] >= 0)
        asset, given = asset[is_given], trace["load"][is_given]
        seen = np.bincount(asset, minlength=count)
        means = np.where(
            seen, np.bincount(asset, given, count) / seen.clip(1), given.sum() / max(len(given), 1)
        )
        loads = np.where([each is not None for each in needs.loads], loads, means)
    return loads


def _draw_senders(sources: Sources, seed: int) -> Senders:
    city = sources.city
    links: list[Any] = [*(each.bandwidth for each in sources.scenario.devices), None]
    drawn = Mixture([as_declared(each or Distribution()) for each in links])
    has_link = np.array([each is not None for each in links])[city.group]
    return Senders(
        city=city,
        number=city.in_scenario_order(),
        speed=sources.figure("speed"),
        bandwidth=drawn.draw(stream(seed, "own links"), city.group).clip(SMALLEST) * has_link,
        link_steps=[_steps(links[group]) for group in city.group.tolist()],
        has_uplink=sources.figure("has_uplink") > 0,
        streams=(sources.figure("streams") > 0) & (sources.figure("has_uplink") > 0),
        watts=np.column_stack([sources.figure("compute_watts"), sources.figure("send_watts")]),
    )


def _steps(figure: object) -> Steps | None:
    return figure if isinstance(figure, Steps) else None
