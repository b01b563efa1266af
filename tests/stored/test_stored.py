"""What users stored with a release opens in every later one.

Each folder here was written by the first release with that version of the formats, from its
`site.toml`. None is ever written again.
"""

import shutil
from pathlib import Path

import polars as pl
import pytest

import fogline
from fogline.scenario.loading import load_scenario


@pytest.fixture(autouse=True)
def _version_1(_in_scratch_folder):
    shutil.copytree(Path(__file__).with_name("version-1"), ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("policy", "figure", "value"),
    [
        ("dqn", "mean_delay", 2.551136544536793),
        ("tlrl", "mean_delay", 2.6162704748851078),
        ("q-table", "mean_delay", 2.615215909807801),
        ("adaptive", "mean_delay", 2.6943703400018393),
        ("q-learning", "unmet", 0.0),
    ],
)
def test_a_policy_file_gives_the_figure_that_it_gave(policy, figure, value):
    runs = fogline.compare("site.toml", f"{policy}.policy", seeds=1).runs
    assert runs[figure][0] == pytest.approx(value, rel=1e-9)


def test_a_sweep_goes_on_in_its_folder_and_keeps_its_finished_runs():
    before, journal = pl.read_parquet("sweep/sweep.parquet"), Path("sweep/finished.jsonl")
    lines = journal.read_text()
    grid, policies = {"machines.0.slots": [1, 2]}, ["round-robin", "lowest-first"]
    after = fogline.sweep("site.toml", grid, policies, seeds=2, out="sweep").runs
    for figure in ("mean_delay", "machine_hours", "unmet", "rate_changes"):
        assert after[figure].to_list() == pytest.approx(before[figure].to_list())
    assert journal.read_text().startswith(lines)


def test_a_state_folder_replays():
    assert fogline.compare("state/fleet.toml", "round-robin", seeds=1).placement.count == 4
    assert fogline.compare("state/fragment.toml", "adaptive", seeds=1).lending.devices == 4


def test_a_state_folder_is_served_with_all_that_it_held(serve):
    shutil.move("state", "site-state")
    document = load_scenario("site.toml").document
    for _ in range(2):  # the second start reads what the first one wrote
        service = serve(document, "--policy", "tlrl", "--policy", "q-learning")
        devices = service.ok("GET", "/v1/devices")
        assert devices["gate-1"]["holders"] == ["", "upload"]
        assert (devices["gate-1"]["rate"], devices["gate-2"]["rate"]) == (4_000_000, 2_000_000)
        assert service.ok("POST", "/v1/placements", {"kind": "read"})["predicted_delay"] == 7
        assert "afresh" not in service.said
        assert service.stop() == 0
    assert pl.read_csv("site-state/capacity.csv")["capacity"][-1] == 30_000_000
    assert pl.read_csv("site-state/tasks.csv")["outcome"].to_list() == ["finished"] * 4
    released = Path(__file__).with_name("version-1") / "state/tasks.csv"
    assert Path("site-state/tasks-version-1.csv").read_bytes() == released.read_bytes()
