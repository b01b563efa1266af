"""One joint run: a placement run, fed through uplinks whose rates a lending run has set."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fogline.compiled.callback import Callback
from fogline.compiled.slices import Progress
from fogline.compiled.structs import rows
from fogline.errors import InputError
from fogline.joint.uplinks import NONE, new_uplinks
from fogline.joint.world import DONE, PLAYING, STUCK, Joint, Processor, Seen, play
from fogline.placement import simulation as placement
from fogline.placement.fleet import make_room
from fogline.placement.truth import feed
from fogline.placement.world import PLAY_ROUGH
from fogline.scenario.sources import Sources
from fogline.scenario.workload import Batch

MAX_TASKS = 20_000_000  # a joint run holds them all
_EVENTS = 20_000  # between two looks at progress and Ctrl-C


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, float]
    answers: NDArray[np.float64]  # at the shares in `placement.DISTRIBUTION`
    log: dict[str, NDArray[Any]] | None


class Simulation:
    def __init__(
        self,
        placing: placement.Simulation,
        sources: Sources,
        tasks: Batch,
        rates: Any,
        rule: int,
        own_rule: Callback | None = None,
    ) -> None:
        """`placing` must keep a log. `rates` is a lending run's, with each surplus in it."""
        self.placing, self._sources, self._tasks = placing, sources, tasks
        count, city = len(tasks.arrival), sources.alarms.city
        assert placing.rough is not None
        make_room(placing.fleet, count + 1)
        own = tasks._replace(arrival=tasks.arrival.copy(), deadline=tasks.deadline.copy())
        feed(placing.world, placing.rough, own)
        self.joint = Joint(
            world=placing.world,
            rough=placing.rough,
            play=PLAY_ROUGH.address,
            uplinks=new_uplinks(city, sources.figure("streams") > 0, tasks.size),
            processors=rows(Processor, len(city.names), speed=sources.figure("speed"), last=NONE),
            seen=rows(Seen, len(placing.fleet.kinds)),
            rates=rates,
            rule=rule,
            own_rule=own_rule or Callback(),
            born=tasks.arrival,
            device=tasks.device,
            urgent=tasks.urgent,
            number=np.full(count, NONE),
            admitted=np.zeros(count, np.int64),
            local_finish=np.full(count, np.nan),
        )

    def run(self, progress: Progress, keep_log: bool) -> Outcome:
        status, done = PLAYING, 0
        while status == PLAYING:
            status = play(self.joint, _EVENTS)
            progress(self.joint.births - done)
            done = self.joint.births
        if status not in (DONE, STUCK):
            raise self.placing.wrong_choice()
        return self.measure(keep_log)

    def measure(self, keep_log: bool = False) -> Outcome:
        joint, tasks, sources = self.joint, self._tasks, self._sources
        if joint.uplinks.links["count"].any():
            raise InputError("A fragment's capacity ends at zero, so some uploads would never end.")
        is_local, log = joint.number == NONE, np.asarray(self.placing.world.tally.log)[joint.number]
        finish = np.where(is_local, joint.local_finish, log["finish"])
        self.placing.fleet.now = max(self.placing.fleet.now, np.fmax.reduce(finish, initial=0.0))
        delay, reached = finish - tasks.arrival, np.where(is_local, np.nan, joint.world.arrival)
        has_ended = ~np.isnan(delay)
        answers, others = delay[tasks.urgent & has_ended], delay[~tasks.urgent & has_ended]
        uplink = np.nan_to_num(reached - tasks.arrival)
        figures = {
            "mean_answer": _mean(answers),
            "p95_answer": _quantiles(answers, 0.95),
            "late_answers": _mean(~(delay <= tasks.deadline)[tasks.urgent]),
            "answer_uplink": _mean(uplink[tasks.urgent & has_ended]),
            "ordinary_delay": _mean(others),
            "ordinary_p95_delay": _quantiles(others, 0.95),
            "mean_delay": _mean(delay[has_ended]),
            "p95_delay": _quantiles(delay[has_ended], 0.95),
            "urgent_tasks": float(tasks.urgent.sum()),
        }
        placed = self.placing.measure().figures
        figures |= {key: placed[key] for key in ("machine_hours", "energy_kwh") if key in placed}
        if self.placing.fleet.drops:
            figures["dropped"] = _mean(~has_ended)
            figures["dropped_answers"] = _mean(~has_ended[tasks.urgent])
        if joint.processors["speed"].any():
            figures["ran_locally"] = _mean(is_local)
        computing, sending = sources.figure("compute_watts"), sources.figure("send_watts")
        if computing.any() or sending.any():
            joules = (
                computing * joint.processors["running"] + sending * joint.uplinks.senders["sending"]
            )
            figures["device_energy_wh"] = float(joules.sum()) / 3600
        kept = None
        if keep_log:
            run = tasks.runtime / np.where(is_local, joint.processors["speed"][tasks.device], 1)
            kept = {
                "machine": np.where(is_local, NONE, log["machine"]),
                "arrival": tasks.arrival,
                "start": np.where(is_local, finish - run, log["start"]),
                "finish": finish,
                "delay": delay,
                "device": tasks.device,
                "urgent": tasks.urgent,
                "uploaded": reached,
            }
        return Outcome(figures, _quantiles(answers, placement.DISTRIBUTION), kept)


def _mean(values: NDArray[Any]) -> float:
    return float(values.mean()) if len(values) else np.nan


def _quantiles(values: NDArray[np.float64], shares: Any) -> Any:
    return np.quantile(values if len(values) else [np.nan], shares)
