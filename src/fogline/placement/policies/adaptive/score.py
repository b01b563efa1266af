"""The score of sending a task to a machine, in seconds of delay.

It is the predicted delay, plus a price on the awake time that the choice would cause, plus what
the choice would cost later tasks. Every term is a time, so the same weights serve any scale of
time and any size of fleet.
"""

from typing import Any

import numpy as np

from fogline.compiled.functions import helper, pick
from fogline.compiled.lanes import padded
from fogline.compiled.structs import Floats, Row, Rows, Struct, rows
from fogline.placement.fleet import Fleet, Task
from fogline.placement.forecast import link_from, reply_time, run_time, start_time, upload_time
from fogline.scenario.site import Site

_LATENESS = 50.0  # a second past a deadline counts as so many of delay


class Weights(Row):
    # Delay, where run times are uncertain.
    wait: float  # how much to discount the predicted wait for a slot
    queue: float  # the wait if run times had no memory, and were all typical
    turnover: float  # the same, if they were as expected of the tasks that are there
    # The cost to later tasks.
    boot: float  # booting is not all lost, since later tasks find the machine up
    thrift: float  # but that counts for less as awake time gets dearer
    link: float  # time on a shared link
    crowding: float  # time in a slot of a machine that is often full
    pressure: float  # time in a slot, when the whole fleet is busy
    backlog: float  # making a queue longer
    deferral: float  # a wait may only put off the awake time that it seems to save
    # Awake time, all times the price.
    awake: float  # by which the choice puts off the machine's sleep
    alone: float  # more of that where few tasks are about, since none will share the cost
    doubt: float  # how much to discount that, where run times are uncertain
    waking: float
    idling: float  # the idle timeout that follows waking
    share: float  # the task's share of its machine's time
    company: float  # a reward for joining other tasks


class Scorer(Struct):
    weights: Rows[Weights]
    price: float  # seconds of delay that one second of one machine is worth
    idle_timeout: float
    service: float = 0.0  # of a typical task: upload and run
    terms: Rows[Weights]  # the weights, times all that is the same for every machine

    # One entry for each machine.
    use: Floats  # tasks for each slot
    per_slot: Floats  # 1 / slots
    heat: Floats  # how often a task has filled it
    turnover: (
        Floats  # if it is full, the harmonic mean of the time that its running tasks have left
    )
    busy_until: Floats  # when its last task ended or is expected to; infinity if it is always on
    costs: Floats  # 0 if it is always on, and else its price against the mean
    later: Floats  # what the task's asset there would cost later tasks, or gain them


def awake_costs(site: Site) -> Floats:
    prices = 1.0 if site.price is None else site.price / site.price.mean()
    return padded(np.isfinite(site.idle_timeout) * prices)


def new_scorer(
    site: Site, weights: Floats, price: float, idle_timeout: float, use: Floats, later: Floats
) -> Scorer:
    count, names = len(site.names), Weights.dtype.names or ()
    return Scorer(
        weights=rows(Weights, 1, **dict(zip(names, weights, strict=True))),
        terms=rows(Weights, 1),
        price=price,
        idle_timeout=idle_timeout,
        use=use,
        per_slot=padded(1 / site.slots),
        heat=padded(np.zeros(count)),
        turnover=padded(np.zeros(count)),
        busy_until=padded(np.full(count, -np.inf)),
        costs=awake_costs(site),
        later=later,
    )


@helper
def prepare(scorer: Scorer, fleet: Fleet, uncertainty: float, work: float) -> None:
    """Work out the terms for one task. `work` is a typical run time at speed 1."""
    weights, terms, price = scorer.weights[0], scorer.terms[0], scorer.price
    load = min((fleet.admitted - fleet.ended) / len(fleet.holder), 1.0)
    alone = 1 / (fleet.admitted - fleet.ended)
    terms.wait = max(1 - weights.wait * uncertainty, 0.05) + abs(weights.backlog) * load
    terms.wait += abs(weights.deferral) * price * load
    terms.queue = abs(weights.queue) * uncertainty * work
    terms.turnover = abs(weights.turnover) * uncertainty
    terms.boot = 1 - (1 - alone) / (1 + price * abs(weights.thrift)) * min(abs(weights.boot), 1.0)
    terms.link = 1 + (0.0 if fleet.reserved or fleet.places else abs(weights.link) * load)
    terms.crowding, terms.pressure = abs(weights.crowding), abs(weights.pressure) * load
    terms.awake = price * (abs(weights.awake) + abs(weights.alone) * alone)
    terms.awake *= max(1 - weights.doubt * uncertainty, 0.05)
    terms.doubt = 0.5 * uncertainty
    terms.waking = price * (
        weights.waking * scorer.service + abs(weights.idling) * scorer.idle_timeout
    )
    terms.share = price * abs(weights.share)
    terms.company = price * abs(weights.company) * scorer.service


@helper
def score(scorer: Scorer, fleet: Fleet, machine: Any, task: Task) -> Any:
    """For one machine, or a block of them. It is never negative."""
    terms, now = scorer.terms[0], fleet.now
    use, per_slot, slowness = scorer.use[machine], scorer.per_slot[machine], fleet.slowness[machine]
    upload, run = upload_time(fleet, machine, task), run_time(fleet, machine, task)
    ready, start = link_from(fleet, machine, task), start_time(fleet, machine, task)
    end, held = start + run, upload + run if fleet.reserved else run
    is_awake = now <= fleet.sleeps_at[machine]
    ahead = max(use - 1.0 + per_slot, 0.0)  # tasks that must end first, for each slot
    queue = ahead * (slowness * terms.queue + scorer.turnover[machine] * terms.turnover)

    delay = (
        (ready - now) * pick(is_awake, 1.0, per_slot * 0.0 + terms.boot) + upload * terms.link + run
    )
    delay = delay + max(start - ready - upload, 0.0) * terms.wait + queue
    later = held * (scorer.heat[machine] * per_slot * terms.crowding + terms.pressure)
    needed_until = max(
        scorer.busy_until[machine], pick(use <= 0.0, now - scorer.idle_timeout, use * 0.0 + now)
    )
    awake = max(end - needed_until, 0.0) * terms.awake + held * per_slot * terms.share
    awake = (
        awake + max(1.0 - use, 0.0) * terms.company + pick(is_awake, 0.0, use * 0.0 + terms.waking)
    )
    total = delay + later + max(awake, 0.0) * scorer.costs[machine]
    if not fleet.is_simple:
        reply = reply_time(fleet, machine, task)
        total, end = max(total + reply + scorer.later[machine], total * 1e-3), end + reply
    if task.deadline < np.inf:
        # Where run times are uncertain, it aims to be early by as much as they may be out.
        margin = (end - now + queue) * (1 + terms.doubt)
        total = total + max(margin - (task.deadline - now), 0.0) * (_LATENESS * (1 + scorer.price))
    return total
