"""Users' own policies and rewards."""

import logging
import random
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, command, run

import fogline
from fogline import kit, lending_policy, placement_policy

SMALL = {"tasks.count": 3000}
FAVOURITE = 0


def emptiest(fleet, task):
    for machine in range(len(fleet.slots)):
        fleet.scores[machine] = (fleet.tasks[machine] + 1) / (fleet.slots * fleet.speed)[machine]
    return kit.lowest(fleet, task)


@pytest.mark.parametrize("compiled", [True, False])
def test_it_acts_as_the_same_built_in_and_says_how_it_runs(compiled, caplog):
    caplog.set_level(logging.INFO, "fogline")
    own, _ = run("city", placement_policy(compiled=compiled)(emptiest), set=SMALL)
    assert own.drop("policy").equals(run("city", "least-connections", set=SMALL)[0].drop("policy"))
    assert (
        "emptiest runs compiled" if compiled else "emptiest runs as plain Python"
    ) in caplog.text


@pytest.mark.parametrize("compiled", [True, False])
def test_a_lending_policy_acts_as_the_same_built_in(compiled):
    @lending_policy(compiled=compiled)
    def first(ledger, device):
        return kit.next_lender(ledger, device, -1, ledger.devices[device].need)

    runs = fogline.compare("storm", [first, "lowest-first"], seeds=1).runs.drop("policy")
    assert runs.row(0) == runs.row(1)


def test_what_numba_cannot_compile_runs_in_python_with_the_reason(caplog):
    class Model:
        def pick(self):
            return 3

    model = Model()
    log, _ = run("city", placement_policy(lambda fleet, task: model.pick()), set=QUICK)
    assert set(log["machine"]) == {"depot-3"}
    assert "plain Python" in caplog.text
    assert "model" in caplog.text


@pytest.mark.parametrize("compiled", [True, False])
def test_state_is_fresh_for_each_run_and_hears_of_finishes(compiled):
    def count(fleet, task, state):
        state.ended += 1

    @placement_policy(
        state=lambda fleet: {"ended": 0, "to": np.array([0, 5])}, finished=count, compiled=compiled
    )
    def switch(fleet, task, state):
        return state.to[int(state.ended >= 100)]

    for log in fogline.compare(
        "city", switch, seeds=2, set=QUICK, log=True
    ).placement.tasks.partition_by("seed"):
        assert ((log["machine"] == "depot-5") == (log["arrival"] >= log["finish"].sort()[99])).all()


def test_an_edit_takes_effect_in_a_file_or_a_constant(monkeypatch):
    for machine, name in ((1, "depot-1"), (2, "depot-2")):
        Path("mine.py").write_text(
            f"import fogline\ndef which():\n    return {machine}\n"
            "@fogline.placement_policy\ndef one(fleet, task):\n    return which()\n"
        )
        assert set(run("city", "mine.py:one", set=QUICK)[0]["machine"]) == {name}
    favourite = placement_policy(lambda fleet, task: FAVOURITE)
    assert run("city", favourite, set=QUICK)[0]["machine"][0] == "town-hall"
    monkeypatch.setitem(globals(), "FAVOURITE", 1)
    assert run("city", favourite, set=QUICK)[0]["machine"][0] == "depot-1"


def raises_late(fleet, task):
    if task.number == 2500:
        raise ValueError("no luck")
    return 0


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda fleet, task: 99 if task.number == 7 else 0, 'gave "99" for task 7'),
        (lambda fleet, task: np.nan, 'gave "nan" for task 0'),
        (lambda fleet, task: 23, r'gave "23" for task \d+. It must give a machine that may take'),
        (lambda fleet, task: fleet.speed * np.nan, "gave .* for task 0"),
        (lambda fleet, task: fleet.tasks[10**9], "failed for task 0: IndexError"),
        (lambda fleet, task: fleet.tasks[-25], "failed for task 0: IndexError"),
        (raises_late, r"failed for task 2500: ValueError: no luck \(test_own.py, line \d+\)"),
    ],
    ids=range(7),
)
def test_a_bad_choice_names_the_policy_and_the_task(choose, message):
    with pytest.raises(fogline.InputError, match=f"^mine {message}"):
        run("city", placement_policy(choose).named("mine"), set=SMALL)


def test_a_bad_lender_names_the_device():
    with pytest.raises(
        fogline.InputError, match=r'gave "999" for the emergency of "\w+-\d" at 0 s'
    ):
        fogline.compare("factory", lending_policy(lambda ledger, device: 999))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def p(fleet, task): return 0", "decorate it"),
        ("q = 1", 'defines no "p"'),
        ("\n1 / 0", "line 2"),
    ],
)
def test_a_bad_file_is_an_error_with_no_traceback(source, message):
    Path("mine.py").write_text(source)
    done = command("compare", "--policy", "mine.py:p")
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_the_contract_passes_sound_policies_and_fails_others():
    for policy in ("adaptive", "random", placement_policy(emptiest)):
        fogline.check_policy(policy)
    dice = random.Random(0)
    with pytest.raises(fogline.InputError, match="differently on the same seed"):
        fogline.check_policy(
            placement_policy(lambda fleet, task: [dice.random() for _ in fleet.slots])
        )
    with pytest.raises(fogline.InputError, match="may take the task"):
        fogline.check_policy(placement_policy(lambda fleet, task: np.argmin(fleet.tasks)))


@pytest.mark.parametrize("learner", ["dqn", "tlrl"])
def test_a_learner_follows_the_users_reward(learner):
    settings = {"tasks.count": 300, "machines.0.count": 6, "placement.learning.train_tasks": 2000}
    log, _ = run(
        "offloading-paper",
        learner,
        set=settings,
        reward=lambda fleet, task, delay: task.machine == 4,
    )
    assert (log["machine"] == "machine-5").mean() > 0.9


@pytest.mark.parametrize("compiled", [True, False])
def test_writing_into_the_fleet_or_the_ledger_is_an_error(compiled):
    def place(fleet, task):
        scores = fleet.tasks
        scores += 1
        return 0

    def lend(ledger, device):
        spare = ledger.spare
        spare *= 10
        return -1

    for policy in (
        placement_policy(compiled=compiled)(place),
        lending_policy(compiled=compiled)(lend),
    ):
        with pytest.raises(fogline.InputError, match="wrote into what it was shown"):
            fogline.compare("city", policy, seeds=1)


def test_an_edit_to_a_module_beside_the_policy_takes_effect():
    Path("mine.py").write_text(
        "import fogline\nfrom beside import pick\np = fogline.placement_policy(lambda f, t: pick())\n"
    )
    for machine in (1, 2):
        Path("beside.py").write_text(f"def pick():\n    return {machine}\n")
        assert run("city", "mine.py:p", set=QUICK)[0]["machine"][0] == f"depot-{machine}"
