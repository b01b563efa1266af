import re
from pathlib import Path

import pytest

from fogline import InputError, units
from fogline.scenario.loading import BUILT_IN, load_scenario, parse_override
from fogline.units import Dimension


@pytest.mark.parametrize(
    ("dimension", "written", "value"),
    [
        *(
            (Dimension.TIME, w, 90)
            for w in ("90 s", "90s", "1.5 min", "90000 ms", " 90 Seconds ", 90)
        ),
        *((Dimension.SIZE, w, 2e6) for w in ("2 MB", "2000 kB", "2000 KB", "16 Mbit", "2e6 bytes")),
        *((Dimension.RATE, w, 8e6) for w in ("8 Mbit/s", "8 Mbps", "8Mb/s", "1 MB/s", "8000 kbps")),
        *((Dimension.FREQUENCY, w, 2) for w in ("2/s", "120 / min", "2 Hz", "7200 per hour", 2)),
        (Dimension.SIZE, "1 MiB", 2**20),
        (Dimension.SIZE, 0, 0),
        (Dimension.TIME_PER_SIZE, "2 s/MB", 2e-6),
    ],
)
def test_units(dimension, written, value):
    assert units.parse(written, dimension) == pytest.approx(value)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (
            "machines.2.bandwidth",
            "50 MB",
            'machines[2].bandwidth: "50 MB" is a size, not a rate. Did you mean "50 Mbit/s"?',
        ),
        ("machines.0.bandwidth", 50, 'machines[0].bandwidth: "50" needs a unit'),
        ("machines.0.bandwidth", "0 Mbit/s", "must be above zero"),
        ("machines.0.bandwidth", "5 mbps", "may mean bits or bytes"),
        (
            "machines.0.bandwidth",
            {"unifrom": []},
            'bandwidth.unifrom: unknown key. Did you mean "uniform"?',
        ),
        ("machines.0.bandwidth", {"uniform": ["2 Mbps", "1 Mbps"]}, "the lower bound comes first"),
        (
            "machines.0.bandwith",
            "1 Mbps",
            'machines[0].bandwith: unknown key. Did you mean "bandwidth"?',
        ),
        ("machines.0.Slots", 2, 'Did you mean "slots"?'),
        ("machines.0.slots", 1.5, "machines[0].slots"),
        ("machines.0.slots", True, "is not a number"),
        ("machines.0.speed", float("nan"), "must be above zero"),
        ("machines.0.boot", "-1 s", "must be zero or more"),
        ("machines.0.boot", "5 m", "unknown unit"),
        ("machines.0.boot", "1,5 s", "decimal point"),
        ("machines.0.boot", float("inf"), "is not a time"),
        ("machines.0.count", 1e12, "less than or equal to 100000"),
        ("machines.*.count", 60_000, "240,000 machines are past the limit of 100,000"),
        ("machines.0.name", "Depot-2", 'machines[1].name: "depot-2" is taken'),
        ("machines.depo.count", 1, 'Did you mean "depot"?'),
        ("machines", [], "there are none"),
        ("machines", {"name": "a"}, "should be a list, like [[machines]]"),
        ("placment.beta", 1, 'placment: unknown key. Did you mean "placement"?'),
        ("placement.beta", 1.5, "placement.beta"),
        ("placement.link", "open", "'shared' or 'reserved'"),
        ("placement.beta.x", 1, 'has no key "x"'),
        ("tasks.size", "4 Mb", 'Write "Mbit" or "MB"'),
        ("tasks.count", 0, "tasks.count"),
        ("tasks.file", "nowhere.csv", "tasks.file: there is no file"),
        ("tasks.columns.arrival", "t", "tasks.columns: describes a file"),
        ("tasks.kinds", [{"name": "a"}], 'tasks.kinds[0]: "a" needs a `runtime`'),
        ("tasks.bursts.lasts", "1 h", "tasks.bursts.lasts: must be shorter"),
        ("version", 2, "version: this fogline reads version 1"),
    ],
)
def test_a_bad_value_is_named(key, value, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_scenario("city", {key: value})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[[machines]]\nboot = 5 s\n", 'line 2.*"boot = 5 s"'),
        (b"a = " + b"[" * 100_000, "nested too deeply"),
        (b"# caf\xe9\n", "line 1: not UTF-8"),
        (b"[[machines]]\n", "tasks: is missing"),
    ],
    ids=range(4),
)
def test_a_bad_file_is_named(content, message):
    Path("site.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"site.toml.*{message}"):
        load_scenario("site.toml")


def test_overrides():
    texts = [
        "placement.idle_timeout=2 min",
        "machines.depot.count=2",
        "machines[0].slots = 3",
        "tasks.daily={swing=2}",
    ]
    scenario = load_scenario("city", dict(map(parse_override, texts)))
    assert scenario.placement.idle_timeout == 120
    assert scenario.machines[1].names == ["depot-1", "depot-2"]
    assert (scenario.machines[0].slots, scenario.tasks.daily.swing) == (3, 2)


def test_a_path_is_relative_to_its_scenario():
    Path("site/data").mkdir(parents=True)
    Path("site/data/t.csv").touch()
    Path("site/s.toml").write_text('\ufeff[[machines]]\r\n[tasks]\r\nfile = "data/t.csv"', "utf-8")
    assert load_scenario("site/s.toml").tasks.file == Path("site/data/t.csv")


def test_a_misspelt_built_in_is_suggested():
    with pytest.raises(InputError, match='Did you mean "offloading-paper"'):
        load_scenario("offloading_paper")
    assert all(load_scenario(name).name == name for name in BUILT_IN)
