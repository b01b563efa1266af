"""Live dispatch, fed with events and their times. Nothing here reads a clock or opens a socket."""

import heapq
from itertools import count

import numpy as np
import pytest
from helpers import run, traced

from fogline.errors import TaskLost
from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.members import Job, Verdict, Way, declared_members
from fogline.live.placing.orders import Order
from fogline.live.placing.placer import Placer
from fogline.live.placing.policy import LivePolicy
from fogline.live.servers.catalogue import Catalogue
from fogline.scenario.loading import load_scenario
from fogline.study.entrants import entrants


def dispatch_of(document, policy="least-connections"):
    scenario = load_scenario(document, {}, live=True)
    (entrant,) = entrants([policy], ["placement"])["placement"]
    placer = Placer(scenario, LivePolicy(entrant, scenario.placement, None), {}, Catalogue({}))
    dispatch, members = Dispatch(placer, scenario.serve), declared_members(scenario)
    for member in members:
        member.is_up = member.is_worker = True
    dispatch.enrol(0.0, members)
    return dispatch, *members


def orders(dispatch, *kinds):
    """Take all the orders, and give the subjects of those of some kinds."""
    given, dispatch.orders = dispatch.orders, type(dispatch.orders)()
    return [order[1] for order in given if order[0] in kinds]


def submitted(dispatch, now, way=Way.FORWARD, size=0, **about):
    dispatch.submit(now, job := Job(way, "", size, now, **about))
    return job


def servers(count=1, **keys):
    return {"machines": [{"name": "m", "count": count, "url": "http://127.0.0.1:1"} | keys]}


def test_an_urgent_task_goes_ahead_of_a_long_backlog_but_interrupts_none():
    dispatch, machine = dispatch_of(servers())
    first, second, *_ = [submitted(dispatch, 0.0) for _ in range(100)]
    urgent = [submitted(dispatch, 1.0, deadline=5.0) for _ in range(2)]
    for now, job in enumerate([first, *urgent, second], 2):
        assert orders(dispatch, Order.RUN) == [job]
        dispatch.answered(float(now), job, machine, Verdict.DONE)


def test_a_link_carries_one_upload_at_a_time_and_an_urgent_one_next():
    dispatch, machine = dispatch_of(servers(slots=4))
    first, second = (submitted(dispatch, 0.0, Way.DASK) for _ in range(2))
    urgent = submitted(dispatch, 0.0, Way.DASK, deadline=5.0)
    for job in (first, urgent, second):
        assert orders(dispatch, Order.UPLOAD) == [job]
        dispatch.uploaded(0.0, job, machine, False)
    assert list(machine.seated) == [first, urgent, second]


def test_tasks_wait_for_their_machine_to_wake_and_are_lost_if_it_never_does():
    dispatch, machine = dispatch_of(servers(wake=["true"]) | {"serve": {"tries": 2}})
    job = submitted(dispatch, 0.0)
    assert orders(dispatch, Order.WAKE, Order.RUN) == [machine]
    machine.is_awake = True
    dispatch.woke(3.0, machine)
    assert orders(dispatch, Order.RUN) == [job]
    dispatch.answered(4.0, job, machine, Verdict.DONE)

    machine.is_awake = False
    job = submitted(dispatch, 100.0)
    for now in (110.0, 200.0):
        assert not orders(dispatch, Order.RAISE)
        dispatch.did_not_wake(now, machine, "no answer")
        dispatch.admit(now + 30, machine)
    assert orders(dispatch, Order.RAISE) == [job]


def test_a_task_whose_machine_died_runs_alone_and_is_given_up_at_the_limit():
    dispatch, *machines = dispatch_of(servers(2, slots=2) | {"serve": {"tries": 2}})

    def upload_all(now):
        while machine := next((each for each in machines if each.sending), None):
            dispatch.uploaded(now, machine.sending, machine, False)
        return orders(dispatch, Order.RUN)

    killer, other = (submitted(dispatch, 0.0, Way.DASK) for _ in range(2))
    assert set(upload_all(0.0)) == {killer, other}
    survivor = other.member
    dispatch.fail(1.0, killer.member, "it died")
    assert not upload_all(1.0) and killer.member is survivor and dispatch.repeats == 1
    dispatch.answered(2.0, other, survivor, Verdict.DONE)
    innocent = submitted(dispatch, 2.0, Way.DASK)
    assert upload_all(2.0) == [killer]
    dispatch.fail(3.0, survivor, "it died")
    ((_, lost, error),) = (order for order in dispatch.orders if order[0] is Order.RAISE)
    assert lost is killer and isinstance(error, TaskLost) and list(dispatch.backlog) == [innocent]


def test_a_request_that_a_machine_may_have_acted_on_is_never_sent_again():
    dispatch, *_ = dispatch_of(servers(2))
    job = submitted(dispatch, 0.0)
    machine, _ = job.member, orders(dispatch)
    dispatch.fail(1.0, machine, "another request found it dead")
    assert not orders(dispatch, Order.RUN, Order.HALT, Order.RAISE)
    dispatch.broke(2.0, job, machine, "it fell silent", may_repeat=False)
    assert orders(dispatch, Order.RUN, Order.RAISE) == [job] and not dispatch.backlog.placed


def test_a_task_behind_a_stuck_one_moves_to_a_slot_that_is_free():
    dispatch, *_ = dispatch_of(servers(2))
    jobs = [submitted(dispatch, 0.0) for _ in range(3)]
    (quick,) = (job for job in jobs if len(job.member.jobs) == 1)
    free = quick.member
    dispatch.answered(1.0, quick, free, Verdict.DONE)
    orders(dispatch)
    dispatch.tick(1.5)
    assert not dispatch.orders
    dispatch.tick(3.0)
    assert orders(dispatch, Order.RUN) == [jobs[2]] and jobs[2].member is free


def test_a_machine_that_keeps_erring_is_passed_over_and_given_nothing_more():
    dispatch, broken, _ = dispatch_of(servers(2), "round-robin")
    for _ in range(8):
        submitted(dispatch, 0.0)
    for _ in range(3):
        orders(dispatch)
        dispatch.answered(0.0, next(iter(broken.seated)), broken, Verdict.MACHINE_ERRED)
    assert orders(dispatch, Order.PASS_OVER, Order.RUN) == [broken] and not broken.jobs


@pytest.mark.parametrize("link", ["shared", "reserved"])
@pytest.mark.parametrize("policy", ["round-robin", "fastest-free", "earliest-finish", "adaptive"])
def test_live_and_simulated_placement_choose_alike(policy, link):
    """Here each upload and run ends just when the simulator's would, and nothing else is shared."""
    rng, size = np.random.default_rng(5), 300
    machines = [
        {
            "name": f"m{n}",
            "slots": 1 + n % 3,
            "speed": 0.7 + n / 3,
            "bandwidth": f"{9 + 7 * n} Mbit/s",
        }
        for n in range(5)
    ]
    tasks = list(
        zip(
            rng.exponential(0.6, size).cumsum().tolist(),
            rng.exponential(2, size).tolist(),
            rng.integers(1e5, 2e6, size).tolist(),
            rng.choice(["a", "b"], size).tolist(),
            strict=True,
        )
    )
    document = traced(machines, tasks, link=link, idle_timeout=3)
    log, _ = run(document, policy)

    del document["tasks"]
    dispatch, *members = dispatch_of(document, policy)
    rates, order = {member: member.bandwidth for member in members}, count()
    jobs = [
        Job(Way.DASK, task[3], task[2], at) for task, at in zip(tasks, log["arrival"], strict=True)
    ]
    work = {job: task[1] for job, task in zip(jobs, tasks, strict=True)}
    events, ended = [(job.arrival, next(order), dispatch.submit, job) for job in jobs], {}
    while events:
        now, _, event, *about = heapq.heappop(events)
        event(now, *about)
        while dispatch.orders:
            what, job, *rest = dispatch.orders.popleft()
            if what is Order.UPLOAD:
                due = now + 8 * job.size / rates[job.member]
                heapq.heappush(events, (due, next(order), dispatch.uploaded, job, job.member, True))
            elif what is Order.RUN:
                due, answer = now + work[job] / job.member.speed, (job, job.member, Verdict.DONE)
                heapq.heappush(events, (due, next(order), dispatch.answered, *answer))
            elif what is Order.RECORD:
                ended[job] = rest[0].name, now
    assert [ended[job][0] for job in jobs] == log["machine"].to_list()
    assert [ended[job][1] for job in jobs] == pytest.approx(log["finish"].to_list())
    assert log["machine"].n_unique() > 2
