import pickle
import subprocess
import sys
import warnings
from copy import deepcopy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import fogline

ROUGH = {
    "tasks.count": 1500,
    "tasks.deadline": 25,
    "placement.on_deadline": "drop",
    "machines.*.latency": 0.1,
    "outages": {"every": 300, "lasts": 40, "detection": 3},
}


def episode(env, act, seed):
    seen, info = env.reset(seed=seed)
    steps, is_over = [], False
    while not is_over:
        assert seen in env.observation_space
        seen, reward, is_over, _, info = env.step(act(seen, info["action_mask"]))
        steps.append((reward, info))
    return steps


def quirky(seen, mask):
    """Depends on all of the observation, and often breaks the mask."""
    return int(seen.astype(float) @ np.arange(len(seen)) * 7) % len(mask)


@pytest.mark.parametrize("name", ["Placement", "Lending"])
@pytest.mark.parametrize("options", [{}, {"scenario": "city", "observation": "rich"}])
def test_gymnasiums_checks_pass_with_no_warning(name, options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make(f"fogline/{name}-v0", **options).unwrapped)


@pytest.mark.parametrize("order", ["fogline, gymnasium", "gymnasium, fogline"])
def test_it_is_registered_whichever_is_imported_first(order):
    subprocess.run(
        [sys.executable, "-c", f"import {order}; gymnasium.spec('fogline/Lending-v0')"], check=True
    )


def test_the_same_actions_give_the_same_delays_as_in_compare():
    changes = {"tasks.count": 2000}
    log = fogline.compare(
        "city", "most-allocated", seeds=[4], set=changes, log=True
    ).placement.tasks
    env = gymnasium.make("fogline/Placement-v0", scenario="city", set=changes)
    actions = map(env.unwrapped.choices.index, log["machine"])
    steps = episode(env, lambda *_: next(actions), 4)
    finished = sorted(
        (each["task"], each["delay"]) for _, info in steps for each in info["finished"]
    )
    assert finished == log.select("task", "delay").rows()


@pytest.mark.parametrize("observation", ["paper", "rich"])
@pytest.mark.parametrize(
    ("decision", "scenario", "changes"), [("placement", "city", ROUGH), ("lending", "storm", {})]
)
def test_an_agent_does_in_compare_just_what_it_does_here(decision, scenario, changes, observation):
    env = gymnasium.make(
        f"fogline/{decision.title()}-v0", scenario=scenario, set=changes, observation=observation
    )
    steps = episode(env, quirky, 2)
    agent = fogline.agent_policy(quirky, decision=decision, observation=observation)
    runs = fogline.compare(scenario, agent, seeds=[2], set=changes).runs
    assert runs.drop("policy", "decision", "seed").row(0, named=True) == pytest.approx(
        steps[-1][1]["figures"]
    )
    assert any(info["was_invalid"] for _, info in steps)
    if decision == "placement":
        assert sorted(each["task"] for _, info in steps for each in info["finished"]) == list(
            range(1500)
        )
        assert len(steps) > 1500


def test_the_papers_observation_and_reward_by_hand():
    machines = [
        {"name": "a", "slots": 2, "bandwidth": "8 Mbit/s"},
        {"name": "b", "bandwidth": "2 Mbit/s"},
    ]
    tasks = {"rate": 1e9, "count": 9, "size": "1 MB", "runtime": 1}
    scenario = {"machines": machines, "tasks": tasks, "placement": {"link": "reserved"}}
    env = gymnasium.make("fogline/Placement-v0", scenario=scenario)
    env.reset(seed=0)
    steps = [env.step(action)[:2] for action in (0, 0, 0, 1)]
    assert steps[-1][0] == pytest.approx([2, 2, 5, 1])
    assert [reward for _, reward in steps] == pytest.approx([0.75, 1, 1, 0.5])
    with pytest.raises(fogline.InputError, match="from 0 to 1"):
        env.step(2)
    env = gymnasium.make(
        "fogline/Placement-v0", scenario=scenario, reward=lambda fleet, task, delay: -delay
    )
    env.reset(seed=0)
    assert [env.step(action)[1] for action in (0, 1)] == pytest.approx([-2, -5])


def test_the_lending_reward_is_the_papers():
    devices = [
        {"name": name, "priority": p, "role": "lender", "rate": "1 kbit/s"}
        for name, p in (("low", 1), ("high", 2))
    ]
    devices += [{"name": "cam", "priority": 9, "rate": "1 kbit/s", "extra": "500 bit/s"}]
    env = gymnasium.make(
        "fogline/Lending-v0", scenario={"devices": devices, "emergencies": {"coin_flips": {}}}
    )
    _, info = env.reset(seed=0)
    choices = np.array(env.unwrapped.choices)
    assert list(choices[info["action_mask"]]) == ["low", "high", "(none)"]
    assert [env.step(list(choices).index(name))[1] for name in ("low", "high", "(none)")] == [
        3,
        2,
        0,
    ]


@pytest.mark.parametrize(
    ("name", "changes"),
    [("Placement", {"tasks.count": 40}), ("Lending", {"emergencies.duration": 4})],
)
def test_a_vector_is_its_copies_and_restarts_them(name, changes):
    envs = gymnasium.make_vec(f"fogline/{name}-v0", 3, set=changes)
    assert not isinstance(envs, gymnasium.vector.SyncVectorEnv)
    singles = [
        episode(gymnasium.make(f"fogline/{name}-v0", set=changes), quirky, 5 + n) for n in range(3)
    ]
    (seen, info), rewards, ends = envs.reset(seed=5), [], []
    for _ in range(200):
        seen, reward, is_over, _, info = envs.step(
            np.array(list(map(quirky, seen, info["action_mask"])))
        )
        rewards.append(reward)
        ends.append(is_over)
    for copy, steps in enumerate(singles):
        assert np.array(rewards)[: len(steps), copy].tolist() == [reward for reward, _ in steps]
        over = np.flatnonzero(np.array(ends)[:, copy])
        assert (over[0], len(over) > 1) == (len(steps) - 1, True)


def test_a_vector_reports_each_copys_finished_tasks():
    envs = gymnasium.wrappers.vector.DictInfoToList(
        gymnasium.make_vec("fogline/Placement-v0", 3, set={"tasks.count": 30})
    )
    envs.reset(seed=0)
    steps = [envs.step(np.full(3, n))[4] for n in range(30)]
    for copy in range(3):
        tasks = np.concatenate([infos[copy]["finished"]["task"] for infos in steps])
        assert sorted(tasks[tasks >= 0]) == list(range(30))


@pytest.mark.parametrize("duplicate", [deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize(
    ("name", "scenario"), [("Placement", "city"), ("Placement", "farm"), ("Lending", "factory")]
)
@pytest.mark.parametrize("copies", [None, 3])
def test_a_copy_goes_on_as_its_original_would(duplicate, name, scenario, copies):
    changes = {"emergencies.duration": "1 h"} if name == "Lending" else {"tasks.count": 70}
    options = {"id": f"fogline/{name}-v0", "scenario": scenario, "set": changes}
    env = gymnasium.make_vec(num_envs=copies, **options) if copies else gymnasium.make(**options)
    env = duplicate(env)
    env.reset(seed=1)
    env.action_space.seed(1)

    def play(env, steps):
        seen = []
        for _ in range(steps):
            observation, reward, ended, _, _ = env.step(env.action_space.sample())
            seen.append((observation.tolist(), np.asarray(reward).tolist()))
            if not copies and ended:
                env.reset()
        return seen

    play(env, 150)
    twin = duplicate(duplicate(env))
    expected = play(env, 150)
    del env
    assert play(twin, 150) == expected
