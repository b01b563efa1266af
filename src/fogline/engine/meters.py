"""From what a run has counted to its figures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fogline.compiled.histogram import Histogram, quantiles, rough_quantiles
from fogline.engine.journeys import Journeys
from fogline.engine.tally import Tally
from fogline.engine.world import DEVICE_LINKS, GRAPHS, JOURNEYS, MEMORY, UPLINKS, World
from fogline.scenario.network.plan import TIERS, NetworkPlan
from fogline.scenario.truth import Truth

DISTRIBUTION = np.concatenate([np.linspace(0, 0.98, 50), [0.99, 0.995, 0.999]])


@dataclass(frozen=True)
class Traffic:
    """In a network."""

    carried: NDArray[np.float64]  # bytes, for each way
    use: NDArray[np.float64]  # that, as a share of what it could have carried
    ran: NDArray[np.int64]  # tasks, on each machine


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, float]
    delays: NDArray[np.float64]  # at the shares in DISTRIBUTION
    answers: NDArray[np.float64]  # the same, of the urgent tasks
    awake: NDArray[np.float64]  # rows of a time and the mean number of machines awake from then
    kinds: NDArray[Any]  # a `Group` for each kind
    devices: NDArray[Any]  # and for each row of the city
    log: NDArray[Any]
    first: int  # the number of the log's first task
    traffic: Traffic | None
    steps: NDArray[Any]  # the log of workflows' steps


@dataclass(frozen=True)
class Meters:
    """Seconds so far."""

    awake: Any = 0.0  # for each machine
    held: Any = 0.0  # of slots, for each machine and then each device
    sending: Any = 0.0  # for each device
    carried: Any = 0.0  # not seconds but bits, for each way of a network
    now: float = 0.0


def read_meters(world: World, models: dict[int, Any], now: float) -> Meters:
    fleet, slots, sending = world.fleet, world.slots, 0.0
    until = np.minimum(fleet.sleeps_at, now) - fleet.machines["counted_to"]
    agenda, progress = slots.agenda, np.asarray(world.progress)
    is_pending = np.ones(agenda.leaves, bool)
    is_pending[agenda.unused[agenda.pending :]] = False
    seated = progress[agenda.subject[is_pending]]
    so_far = np.bincount(
        seated["processor"], (now - seated["holds_from"]).clip(0), len(slots.processors)
    )
    if UPLINKS in models:
        sending += models[UPLINKS].senders["sending"]
    if DEVICE_LINKS in models:
        sending += np.split(models[DEVICE_LINKS].links["busy"], 2)[0]
    held = slots.processors["held"] + so_far
    if MEMORY in models:
        doors = models[MEMORY].doors
        taken = np.minimum(doors["taken"], doors["slots"]) * ~doors["is_down"]
        held[: len(doors)] = doors["busy"] + taken * (now - doors["since"])
    carried = models[JOURNEYS].network.routes.ways["carried"].copy() if JOURNEYS in models else 0.0
    return Meters(fleet.machines["awake"] + until.clip(0), held, sending, carried, now)


def shares(groups: NDArray[Any]) -> dict[str, Any]:
    """Of each `Group`: its count of tasks, its mean delay, and the share of each outcome."""
    tasks = groups["finished"] + groups["dropped"] + groups["rejected"] + groups["lost"]
    with np.errstate(invalid="ignore"):
        return {
            "tasks": tasks,
            "mean_delay": groups["delay"] / groups["finished"],
            "missed": (groups["late"] + tasks - groups["finished"]) / tasks,
            "finished": groups["finished"] / tasks,
            "dropped": groups["dropped"] / tasks,
            "rejected": groups["rejected"] / tasks,
            "lost": groups["lost"] / tasks,
            "ran_locally": groups["local"] / tasks,
        }


def measure(truth: Truth, world: World, models: dict[int, Any], before: Meters) -> Outcome:
    tally, site, senders = world.tally, truth.site, truth.senders
    end = max(world.fleet.now, tally.last_end)
    meters, count = read_meters(world, models, end), len(site.names)
    awake, held = meters.awake - before.awake, meters.held - before.held
    kinds = np.asarray(tally.kinds)
    every = np.array([tuple(kinds[name].sum() for name in kinds.dtype.names or ())], kinds.dtype)
    overall = {key: float(value[0]) for key, value in shares(every).items()}
    available = float((awake * site.slots).sum())
    median, p95, p99 = quantiles(tally.delays, [0.5, 0.95, 0.99]).tolist()
    figures = {
        "mean_delay": overall["mean_delay"],
        "median_delay": median,
        "p95_delay": p95,
        "p99_delay": p99,
        "utilisation": min(float(held[:count].sum()) / available, 1.0) if available else 0.0,
        "machine_hours": float(awake.sum()) / 3600,
        **_parts(truth, tally, every[0]),
        **{key: overall[key] for key in ("missed", "finished", "dropped", "rejected", "lost")},
    }
    if truth.outages is not None:
        figures["retries"] = float(tally.retries)
    if len(truth.loads):
        figures["cold_starts"] = tally.cold_starts / overall["tasks"]
    if site.price is not None:
        figures["cost"] = float((site.price * awake).sum())
    traffic = None
    graphs = models.get(GRAPHS)
    if graphs:
        figures["bytes_moved"] = graphs.moved / overall["tasks"]
    if site.network and not site.network.is_star:
        traffic = _traffic(
            truth, models[JOURNEYS], meters.carried - before.carried, before.now, end
        )
        of_network = _network_figures(site.network, models[JOURNEYS], traffic, every[0])
        figures |= of_network | (
            {"cost": figures.get("cost", 0.0) + of_network["cost"]} if "cost" in of_network else {}
        )
    if truth.watts.any():
        (idle, busy), used = truth.watts.T, held[:count] / site.slots
        figures["energy_kwh"] = float((idle * awake + (busy - idle) * used).sum()) / 3.6e6
    if senders and senders.speed.any():
        figures["ran_locally"] = overall["ran_locally"]
    if senders and senders.watts.any():
        seconds = np.broadcast_arrays(held[count:], meters.sending - before.sending)
        figures["device_energy_wh"] = float((senders.watts.T * seconds).sum()) / 3600
    if truth.has_urgent:
        figures |= _urgent_figures(tally, every[0])
    answers = quantiles(tally.urgent_delays, DISTRIBUTION) if truth.has_urgent else np.zeros(0)
    return Outcome(
        figures,
        rough_quantiles(tally.delays, DISTRIBUTION),
        answers,
        _timeline(tally, end, float(meters.awake.sum())),
        kinds,
        np.asarray(tally.devices),
        np.asarray(tally.log)[tally.first : world.born],
        tally.first,
        traffic,
        np.asarray(graphs.log)[: graphs.logged] if graphs else np.zeros(0),
    )


def _traffic(
    truth: Truth, journeys: Journeys, bits: NDArray[np.float64], start: float, end: float
) -> Traffic:
    assert truth.places is not None and truth.site.network is not None
    steps, rates = truth.places.link_steps, truth.site.network.bandwidth
    means = {each: each.mean_between(start, end) for each in set(steps) if each}
    rates, bits = (
        np.array([means[s] if s else r for s, r in zip(steps, rates, strict=True)]),
        bits[: len(rates)],
    )
    return Traffic(bits / 8, bits / np.maximum(rates * (end - start), 1e-9), journeys.ran)


def _network_figures(
    plan: NetworkPlan, journeys: Journeys, traffic: Traffic, every: Any
) -> dict[str, float]:
    """A tier's share is of the tasks whose runs ended."""
    tasks = every["finished"] + every["dropped"] + every["rejected"] + every["lost"]
    by_tier, runs = np.bincount(plan.tier, traffic.ran), max(traffic.ran.sum() + every["local"], 1)
    figures = {
        f"ran_in_{TIERS[tier]}": float(by_tier[tier] / runs) for tier in np.unique(plan.tier)
    }
    figures |= {
        "byte_hops": float(traffic.carried.sum()),
        "busiest_link": float(traffic.use.max(initial=0)),
    }
    if plan.moves:
        figures |= {
            key: getattr(journeys, key) / tasks for key in ("lost_at_handover", "lost_out_of_range")
        }
    if plan.topology.price.any():
        figures["cost"] = float(traffic.carried @ plan.topology.price)
    return figures


def _parts(truth: Truth, tally: Tally, every: Any) -> dict[str, float]:
    """Where the mean delay went."""
    sums = {"uplink": every["uplink"]} if truth.senders else {}
    sums |= {"boot": tally.boot, "upload": tally.upload, "wait": 0.0}
    sums |= ({"load": tally.load} if len(truth.loads) else {}) | {"run": tally.run}
    sums |= {"reply": tally.reply} if truth.site.replies else {}
    sums["wait"] = max(every["delay"] - sum(sums.values()), 0.0)
    return {part: _mean(seconds, every["finished"]) for part, seconds in sums.items()}


def _urgent_figures(tally: Tally, every: Any) -> dict[str, float]:
    urgent, of_urgent = np.asarray(tally.urgent)[0], shares(np.asarray(tally.urgent))
    return {
        "mean_answer": float(of_urgent["mean_delay"][0]),
        "p95_answer": _p95(tally.urgent_delays),
        "late_answers": float(of_urgent["missed"][0]),
        "dropped_answers": float(of_urgent["dropped"][0]),
        "answer_uplink": _mean(urgent["uplink"], urgent["finished"]),
        "ordinary_delay": _mean(
            every["delay"] - urgent["delay"], every["finished"] - urgent["finished"]
        ),
        "ordinary_p95_delay": _p95(tally.ordinary_delays),
        "urgent_tasks": float(of_urgent["tasks"][0]),
    }


def _timeline(tally: Tally, end: float, awake: float) -> NDArray[np.float64]:
    times = np.append(np.arange(tally.samples) * tally.step, end)
    seconds = np.append(tally.awake[: tally.samples], awake)
    lasts = np.diff(times) > 1e-6 * tally.step
    return np.array([times[:-1][lasts], np.diff(seconds)[lasts] / np.diff(times)[lasts]]).T


def _mean(total: float, count: int) -> float:
    return float(total / count) if count else np.nan


def _p95(histogram: Histogram) -> float:
    return float(quantiles(histogram, [0.95])[0])
