"""A user's policy can neither crash nor corrupt a run, and no stale result of one is reused."""

import logging
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from helpers import run, traced

import fogline
from fogline import kit, lending_policy, placement_policy

TASKS = [(n, 0.5, 1e6 + 1e3 * n, "ab"[n % 2]) for n in range(2200)]
WEIGHTS = np.ones(3)
BOTH = pytest.mark.parametrize("compiled", [True, False])


@numba.njit
def unchecked(array, index):
    return array[index]


def late(body, arguments, condition):
    """A function that behaves until the condition holds, as the source of a user's would."""
    found = dict(globals())
    source = f"def mine({arguments}):\n    if {condition}:\n        {body}\n    return "
    exec(source + ("0" if "fleet" in arguments else "-1"), found)
    return found["mine"]


def test_both_forms_see_the_same_in_every_field(caplog):
    """Each field is folded into the choice, so that any difference shows in the log."""

    def digest(fleet, task):
        total = task.number + task.arrival + task.size + task.kind * 10**10 + task.estimate
        total += task.deadline + fleet.now + fleet.device + fleet.local_delay + fleet.uplink_delay
        each = fleet.slots + fleet.speed + fleet.bandwidth + fleet.boot + fleet.latency
        return total + (each + 7 * fleet.tasks)[-1]

    def heard(fleet, task, state):
        state.sum += digest(fleet, task) + task.machine + task.outcome + 100 * task.run

    def choose(fleet, task, state):
        return int(digest(fleet, task) / 7 + state.sum / 11) % 5

    caplog.set_level(logging.INFO, "fogline")
    scenario = traced([{"count": 5, "boot": 1, "latency": 0.25}], TASKS, declared={"deadline": 3})
    options = {"state": lambda fleet: {"sum": 0.0}, "finished": heard}
    logs = [
        run(scenario, placement_policy(compiled=c, **options)(choose))[0] for c in (True, False)
    ]
    assert logs[0].equals(logs[1])
    assert logs[0]["machine"].n_unique() == 5
    assert "choose runs compiled" in caplog.text


@BOTH
def test_a_tasks_size_is_its_own(compiled):
    by_size = placement_policy(compiled=compiled)(lambda fleet, task: 0 if task.size > 2e6 else 1)
    log, _ = run(traced([{"count": 2}], TASKS), by_size)
    assert (log["machine"] == "machine-1").sum() == 1199


def test_both_forms_see_the_same_ledger():
    def choose(ledger, device):
        one = ledger.devices[device]
        total = one.need + one.rate + one.floor + one.lent + one.borrowed + one.priority
        total += one.fragment + one.emergencies + ledger.devices[-1].rate + ledger.spare.sum()
        kit.lend(ledger, kit.next_lender(ledger, device, -1, 1), device, total % 99_991 + 0.5)
        return -1

    both = [lending_policy(compiled=compiled)(choose) for compiled in (True, False)]
    runs = fogline.compare("factory", both, seeds=1).runs.drop("policy")
    assert runs.row(0) == runs.row(1)
    assert runs["rate_changes"][0] > 1000


@pytest.mark.parametrize(
    "body",
    [
        "return int(WEIGHTS[task.number])",
        "return int(unchecked(WEIGHTS, 3) > 5)",
        "return int(WEIGHTS.flat[task.number] > 5)",
        "return int(fleet.speed[WEIGHTS > 0].sum() > 9)",
        "fleet.scores[WEIGHTS > 0] = 1",
        "scores = fleet.scores; scores += WEIGHTS",
        "np.add(WEIGHTS, 1, fleet.scores)",
        "kit.predicted_delay(fleet, 10**9, task)",
        "kit.use(fleet, -1)",
        "kit.may_take(fleet, 4, task)",
        "fleet.scores[:] = np.nan; return kit.lowest(fleet, task)",
        "return mine(fleet, task)",
    ],
)
def test_a_late_mistake_names_the_policy_and_the_task(body):
    if "unchecked" in body:  # its plain form, which would say why, is the user's own compiled code
        expected = "^mine raised an exception for task 2100"
    else:
        expected = "^mine failed for task 2100: (Index|Value|Recursion)Error"
    policy = placement_policy(late(body, "fleet, task", "task.number >= 2100"))
    with pytest.raises(fogline.InputError, match=expected):
        run(traced([{"count": 4}], TASKS), policy)


@pytest.mark.parametrize(
    "body",
    [
        "task.size /= 1e6",
        "task.machine = 99",
        "fleet.now = 0.0",
        "load = fleet.tasks; load += 1",
        "fleet.slots[0] = 10**6",
        "fleet.speed.sort()",
        "np.ascontiguousarray(fleet.tasks)[0] = 9",
        "fleet.tasks.flat[0] = 9",
        "np.fill_diagonal(fleet.slots.reshape(2, 2), 99)",
    ],
)
def test_a_late_write_is_refused(body):
    policy = placement_policy(late(body, "fleet, task", "task.number >= 200"))
    with pytest.raises(
        fogline.InputError, match=r"^mine wrote into what it was shown for task 200"
    ):
        run(traced([{"count": 4}], TASKS), policy)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ledger.devices[device].need = 10**12", "wrote into"),
        ("ledger.spare[1] = 10**12", "wrote into"),
        ("return ledger.devices[10**6].rate", "IndexError"),
        ("kit.lend(ledger, 10**6, device, 5)", "IndexError"),
        ("kit.next_lender(ledger, 10**6, -1, 5)", "IndexError"),
    ],
)
def test_a_late_mistake_in_lending_names_the_emergency(body, message):
    policy = lending_policy(late(body, "ledger, device", "ledger.now > 100_000"))
    with pytest.raises(fogline.InputError, match=f"^mine .*{message}") as raised:
        fogline.compare("factory", policy, seeds=1)
    assert "for the emergency of" in str(raised.value)


@BOTH
def test_a_whole_number_in_a_state_may_become_a_fraction(compiled):
    @placement_policy(state=lambda fleet: {"work": 0}, compiled=compiled)
    def summing(fleet, task, state):
        state.work += 0.5
        return int(state.work > 10)

    log, _ = run(traced([{"count": 2}], TASKS), summing)
    assert (log["machine"] == "machine-1").sum() == 20


def test_infinite_scores_still_give_a_machine_that_may_take_the_task():
    @placement_policy
    def hopeless(fleet, task):
        fleet.scores[:] = np.inf
        return kit.lowest(fleet, task)

    log, _ = run(
        traced([{"name": "a", "kinds": "a"}, {"name": "b", "kinds": "b"}], TASKS), hopeless
    )
    assert "".join(log["machine"]) == "ab" * 1100


WAYS = {
    "a module of a package": ("import pkg.sub", "pkg.sub.W"),
    "an import inside": ("def get():\n    from pkg import sub\n    return sub.W", "get()"),
    "a class": ("class Settings:\n    W = {W}", "Settings.W"),
    "a dictionary of functions": (
        "def get():\n    return {W}\nRULES = dict(a=get)",
        "RULES['a']()",
    ),
    "partial": ("def get(n):\n    return {W}\nget = functools.partial(get, 1)", "get()"),
    "cache": ("@functools.cache\ndef get():\n    return {W}", "get()"),
    "a compiled function": ("import pkg.sub", "pkg.sub.get()"),
    "a file": ("", "int(open('w.txt').read())"),
    "an array": ("TABLE = np.full(5000, 0)\nTABLE[2500] = {W}", "TABLE[2500]"),
    "a default": ("def get(w={W}):\n    return w", "get()"),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_changed_constant_counts_however_it_is_reached(way, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    scenario = traced([{"name": "slow"}, {"name": "fast", "speed": 2}], [(0, 4, 0)])
    before, use = WAYS[way]
    Path("pkg").mkdir()
    Path("pkg/__init__.py").touch()
    for machine, delay in ((0, 4), (1, 2)):
        Path("w.txt").write_text(str(machine))
        Path("pkg/sub.py").write_text(
            f"import numba\nW = {machine}\n@numba.njit\ndef get():\n    return W"
        )
        Path("mine.py").write_text(
            f"import fogline, functools, numpy as np\n{before.format(W=machine)}\n"
            f"@fogline.placement_policy\ndef p(fleet, task):\n    return {use}"
        )
        swept = fogline.sweep(scenario, {"placement.beta": [0]}, "mine.py:p", seeds=1, out="out")
        assert swept.runs["mean_delay"][0] == delay
        assert run(scenario, "mine.py:p")[1]["mean_delay"] == delay
        for name in ("pkg", "pkg.sub"):
            sys.modules.pop(name, None)


def test_a_state_that_differs_only_at_a_later_point_is_a_change(caplog):
    caplog.set_level(logging.INFO, "fogline")
    scenario, choices = traced([{"count": 2}, {"name": "fast", "speed": 2}], [(0, 4, 0)]), {3: 0}
    policy = placement_policy(state=lambda fleet: {"to": choices[len(fleet.slots)]})(
        lambda fleet, task, state: state.to
    )
    for choices[4], delay in ((0, 4), (3, 2)):
        swept = fogline.sweep(scenario, {"machines.0.count": [2, 3]}, policy, seeds=1, out="out")
        assert swept.runs["mean_delay"].to_list() == [4, delay]
    assert "1 of 2 runs are finished already" in caplog.text
