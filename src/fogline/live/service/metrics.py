"""Prometheus metrics. They are read when they are scraped, so they cost a request nothing."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fogline.live.placing.members import Job, Member
from fogline.live.service.parts import Parts

_DELAYS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)
_COUNTS = {
    "signals": "Signals that were read",
    "unreadable": "Messages that could not be read",
    "emergencies": "Emergencies that began",
    "expired": "Holders of an emergency that reached max_duration",
    "ignored": "Signals from a holder that is past max_duration",
    "rate_changes": "Changes of a device's rate",
}


def new_registry(parts: Parts) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Figures(parts))
    if parts.admission:
        delays = Histogram(
            "fogline_task_delay_seconds",
            "From arrival to finish",
            buckets=_DELAYS,
            registry=registry,
        )
        first_tokens = Histogram(
            "fogline_first_token_seconds",
            "From a request's arrival to the first of its answer",
            ["model"],
            buckets=_DELAYS,
            registry=registry,
        )
        failures = Counter(
            "fogline_tasks_failed", "Tasks that did not finish", ["outcome"], registry=registry
        )

        def note(job: Job, member: Member, now: float) -> None:
            delays.observe(now - job.arrival)
            if job.asking and job.asking.answer:
                first_tokens.labels(job.kind).observe(job.asking.answer.first_at - job.arrival)

        parts.admission.placing.listeners.append(note)
        parts.admission.placing.dispatcher.on_failure.append(
            lambda job: failures.labels(job.outcome).inc()
        )
    return registry


class _Figures(Collector):
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    def collect(self) -> Iterator[Metric]:
        parts = self._parts
        yield _counter(
            "state_write_failures", "Writes to the state folder that failed", parts.state.failures
        )
        if admission := parts.admission:
            machines, dispatcher = admission.placing.machines(), admission.placing.dispatcher
            yield _counter("placements", "Tasks that were placed", admission.placing.placer.placed)
            yield _counter("placements_timed_out", "Placements never reported", admission.timed_out)
            yield _counter("refused", "Requests answered with 429", admission.refused)
            yield _counter(
                "tasks_repeated",
                "Runs that were cut short and begun again",
                dispatcher.dispatch.repeats,
            )
            yield _counter("tasks_lost", "Tasks that were given up", dispatcher.lost)
            yield GaugeMetricFamily(
                "fogline_tasks_unplaced",
                "Tasks that wait to be placed",
                len(dispatcher.dispatch.backlog),
            )
            for key, name in (
                ("tasks", "tasks"),
                ("slots", "slots"),
                ("bandwidth", "bandwidth_bits"),
            ):
                yield _each("machine", name, {n: m[key] for n, m in machines.items()})
            yield _each("machine", "up", {n: m["state"] != "down" for n, m in machines.items()})
            yield _each("machine", "awake", {n: m["state"] == "awake" for n, m in machines.items()})
            awake = {name: each["awake_seconds"] for name, each in machines.items()}
            yield _each("machine", "awake_seconds", awake, CounterMetricFamily)
        if lending := parts.lending:
            devices = lending.devices()
            yield from (_counter(key, words, lending.counts[key]) for key, words in _COUNTS.items())
            yield _counter(
                "kernel_writes",
                "Changes of a class",
                lending.shaper.writes if lending.shaper else 0,
            )
            yield _each(
                "device", "rate_bits", {name: each["rate"] for name, each in devices.items()}
            )
            yield _each(
                "device", "emergency", {name: each["emergency"] for name, each in devices.items()}
            )
            yield _each(
                "neighbour", "lent_bits", {n: each.out for n, each in lending.landlords.items()}
            )
            tenants = lending.node.tenants
            yield _each(
                "neighbour", "borrowed_bits", {n: each.granted for n, each in tenants.items()}
            )
            yield _each(
                "neighbour",
                "up",
                {n: not each.problem for n, each in parts.connections.callers.items()},
            )
            if broker := parts.connections.broker:
                yield GaugeMetricFamily(
                    "fogline_broker_up", "Whether it is connected", broker.is_connected
                )


def _counter(name: str, words: str, value: float) -> Metric:
    return CounterMetricFamily(f"fogline_{name}", words, value)


def _each(
    label: str,
    name: str,
    values: dict[str, float],
    family: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily,
) -> Metric:
    metric = family(
        f"fogline_{label}_{name}", f"Each {label}: {name.replace('_', ' ')}", labels=[label]
    )
    for key, value in values.items():
        metric.add_metric([key], float(value))
    return metric
