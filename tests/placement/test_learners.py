import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from helpers import QUICK, run, traced

import fogline
from fogline.placement.policies.tlrl import cluster_edges
from fogline.study.curves import settled_at

LEARNERS = ["dqn", "tlrl", "q-table"]


def test_the_papers_learners_reach_its_figures_and_tlrl_sooner():
    field = ["dqn", "tlrl", "dqn-untrained", "tlrl-untrained"]
    results = fogline.compare(
        "offloading-paper", field, seeds=10, set={"tasks.count": 5000}
    ).placement
    good = (pl.col("mean_delay") <= 15) & (pl.col("utilisation") >= 0.55)
    counts = dict(results.runs.group_by("policy").agg(good.sum()).rows())
    assert min(counts["dqn"], counts["tlrl"]) >= 9
    assert max(counts["dqn-untrained"], counts["tlrl-untrained"]) <= 1
    settled = {
        policy: np.median([settled_at(seed.to_dicts()) for seed in curves.partition_by("seed")])
        for (policy,), curves in results.curves.group_by("policy")
    }
    assert 0 < settled["tlrl"] <= settled["dqn"] / 2


@pytest.mark.parametrize("policy", LEARNERS)
def test_learns_as_it_goes_on_a_trace(policy):
    machines = [{"name": "slow", "count": 3, "bandwidth": "1 Mbit/s"}, {"name": "good", "speed": 5}]
    scenario = traced(
        machines, [(30 * n, 5, 1e6) for n in range(1500)], learning={"explore_tasks": 800}
    )
    log, _ = run(scenario, policy)
    assert (log["machine"].tail(500) == "good").mean() > 0.95
    assert (log["machine"].head(800) == "good").mean() < 0.8
    assert (run(scenario, f"{policy}-untrained")[0]["machine"] == "good").mean() < 0.6


def test_q_settles_at_the_reward_over_one_minus_gamma():
    # One machine of two slots and one task at a time: 0.5 × 1/2 + 0.5 × 1, for ever.
    scenario = traced([{"slots": 2}], [(10 * n, 1, 0) for n in range(4000)])
    last = fogline.compare(scenario, LEARNERS, seeds=1).placement.curves.filter(tasks=4000)
    assert last["reward"].to_list() == pytest.approx([0.75 / 0.2] * 3)
    assert last["q"].to_list() == pytest.approx([0.75 / 0.2] * 3, rel=0.01)


def test_clusters_are_a_fixed_point_of_k_means():
    links = np.sort(np.random.default_rng(0).uniform(0.5, 10, 100))[::-1]
    clusters = np.split(links, cluster_edges(links, 20)[1:-1])
    centres = np.array([cluster.mean() for cluster in clusters])
    assert len(clusters) == 20
    for number, cluster in enumerate(clusters):
        assert (abs(cluster[:, None] - centres).argmin(axis=1) == number).all()
    assert cluster_edges(np.array([9.0, 9, 9, 2, 2, 1]), 20).tolist() == [0, 3, 5, 6]


def test_the_networks_have_the_papers_shapes():
    for policy, widths in (("dqn", [200, 114, 36, 100]), ("tlrl", [40, 18, 4, 20])):
        arrays = fogline.train("offloading-paper", policy, set=QUICK).arrays
        shapes = [arrays[f"layer_{n}"].shape for n in range(3)]
        assert shapes == [(widths[n] + 1, widths[n + 1]) for n in range(3)]


@pytest.mark.parametrize("policy", LEARNERS)
def test_a_saved_policy_acts_as_the_one_that_was_trained(policy):
    settings = QUICK | {"placement.learning.table_start": "reward"}
    fogline.train("city", policy, seed=3, set=settings).save("saved.policy")
    from_file, _ = run("city", "saved.policy", 3, set={"tasks.count": 400})
    assert from_file["machine"].equals(run("city", policy, 3, set=settings)[0]["machine"])


def test_a_saved_policy_serves_other_draws_of_its_fleet():
    trained = fogline.train("offloading-paper", "dqn", set={"placement.learning.train_tasks": 6000})
    runs = fogline.compare(
        "offloading-paper", trained, seeds=[1, 2, 3], set={"tasks.count": 2000}
    ).runs
    assert runs["mean_delay"].median() < 12


def test_the_table_stays_under_its_cap():
    settings = QUICK | {
        "placement.learning.max_states": 7,
        "placement.learning.table_start": "reward",
    }
    assert len(fogline.train("offloading-paper", "tlrl", set=settings).arrays["keys"]) == 7


def rewrite(header_changes=(), **arrays):
    with safetensors.safe_open("p.policy", "numpy") as file:
        header = json.loads(file.metadata()["fogline-policy"]) | dict(header_changes)
    arrays = safetensors.numpy.load_file("p.policy") | arrays
    safetensors.numpy.save_file(arrays, "p.policy", {"fogline-policy": json.dumps(header)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a whole policy file"),
        (lambda path: path.write_bytes(b"\x80\x04cos\nsystem\n."), "not a whole policy file"),
        (lambda path: safetensors.numpy.save_file({"w": np.ones(2)}, path), "not a whole policy"),
        (lambda _: rewrite({"version": 99}), 'version "99".*Upgrade'),
        (lambda _: rewrite({"policy": "oracle"}), "damaged"),
        (lambda _: rewrite({"settings": {"beta": 7}}), "settings.*damaged"),
        (lambda _: rewrite(layer_1=np.zeros((3, 3), np.float32)), "layer_1.*damaged"),
        (lambda _: rewrite(layer_1=np.full((19, 4), np.nan, np.float32)), "layer_1.*damaged"),
        (lambda _: rewrite(edges=np.array([0, 30, 5, 24])), "damaged"),
        (lambda _: rewrite(edges=np.array([0, 5, 99])), "trained for 99 machines.*has 24"),
    ],
)
def test_a_bad_policy_file_is_refused(spoil, message):
    fogline.train("city", "tlrl", set=QUICK).save("p.policy")
    spoil(Path("p.policy"))
    with pytest.raises(fogline.InputError, match=f"p.policy: .*{message}"):
        run("city", "p.policy", set=QUICK)
