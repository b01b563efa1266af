"""Generated workloads against SciPy's distributions."""

import numpy as np
import pytest
from helpers import drawn, workload_of
from scipy import stats


def generated(seed=0, **keys):
    return drawn(
        workload_of(**{"rate": "4/s", "count": 50_000, "runtime": 1, "size": 0} | keys), seed
    )


def fits(values, distribution):
    return stats.kstest(values, distribution.cdf).pvalue > 0.001


def test_poisson_arrivals_start_at_zero():
    arrivals = generated()["arrival"].to_numpy()
    assert arrivals[0] == 0
    assert fits(np.diff(arrivals), stats.expon(scale=0.25))
    np.testing.assert_allclose(generated(speedup=10)["arrival"], arrivals / 10)


@pytest.mark.parametrize(("column", "unit", "scale"), [("runtime", "s", 1), ("size", "kB", 1000)])
def test_shapes(column, unit, scale):
    for given, expected in (
        ({"uniform": [f"2 {unit}", f"5 {unit}"]}, stats.uniform(2, 3)),
        ({"exponential": f"2 {unit}"}, stats.expon(scale=2)),
        ({"lognormal": {"median": f"2 {unit}", "sigma": 1.5}}, stats.lognorm(1.5, scale=2)),
        ({"lognormal": {"mean": f"2 {unit}", "sigma": 1}}, stats.lognorm(1, scale=2 / np.exp(0.5))),
    ):
        assert fits(generated(**{column: given})[column] / scale, expected)


def test_kinds_have_their_shares_and_their_own_figures():
    kinds = [
        {
            "name": "clip",
            "share": 3,
            "size": {"exponential": "4 MB"},
            "runtime": {"per_size": "2 s/MB"},
        },
        {"name": "ping"},
    ]
    tasks = generated(kinds=kinds, size="1 kB")
    clips = tasks.filter(kind="clip")
    assert clips.height / tasks.height == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(clips["runtime"], clips["size"] * 2e-6)
    assert tasks.filter(kind="ping").select("size", "runtime").unique().rows() == [(1000, 1)]


def test_bursts_keep_the_mean_rate():
    arrivals = generated(count=1_000_000, bursts={"every": 200, "lasts": 40, "factor": 11})[
        "arrival"
    ]
    assert arrivals.is_sorted()
    assert len(arrivals) / arrivals[-1] == pytest.approx(4, rel=0.06)
    counts = np.bincount(arrivals.to_numpy().astype(int) // 2) / 2
    # A fifth of the time at 11 times the calm rate: 4/3 and 44/3 a second.
    assert (counts > 6).mean() == pytest.approx(0.2, abs=0.02)
    assert counts[counts <= 6].mean() == pytest.approx(4 / 3, rel=0.06)


def test_a_daily_cycle_swings_as_much_as_it_says():
    arrivals = generated(count=700_000, daily={"swing": 5})["arrival"].to_numpy()
    rates = np.bincount((arrivals[arrivals < 2 * 86_400] % 86_400 // 1800).astype(int)) / 3600
    assert (rates[0], rates[24], rates.mean()) == pytest.approx((4 / 3, 20 / 3, 4), rel=0.04)


def test_seeds_and_purposes_differ_but_parts_do_not_disturb_each_other():
    assert generated()["arrival"].equals(generated(size={"exponential": "1 MB"})["arrival"])
    assert not generated()["arrival"].equals(generated(1)["arrival"])
    workload = workload_of(rate=1, runtime=1)
    judging, training = (next(workload.batches(0, purpose)) for purpose in ("judging", "training"))
    assert not np.isin(judging.arrival[1:], training.arrival).any()
