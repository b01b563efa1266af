"""Just past each stated limit, and with what no site has: a quick, clear refusal."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import command, read
from hypothesis import given
from hypothesis import strategies as st

import fogline
from fogline import units
from fogline.scenario.loading import load_scenario, parse_override, parse_values

# One process tries them all, under a cap on memory and on time.
PAST = """
import resource, sys, time, fogline
from fogline.scenario.loading import parse_override
fogline.compare
resource.setrlimit(resource.RLIMIT_DATA, (2_500_000_000,) * 2)
for change in sys.argv[1:]:
    began = time.process_time()
    try:
        fogline.compare("city", set=dict([parse_override(change)]), seeds=1, threads=1)
    except fogline.InputError as error:
        print(change.split("=")[0].split(".")[0] in str(error).lower(), time.process_time() - began < 20)
"""
CHANGES = [
    *(f"machines.depot.count={count}" for count in ("1e12", "99990", "nan", "-1", "2.5")),
    *(f"devices.crane.count={count}" for count in ("1e12", "999990", "inf")),
    *(f"tasks.count={count}" for count in ("1e12", "0")),
    *(f"tasks.rate={rate}" for rate in ("0", "nan", "inf", "-1/s")),
    "machines.depot.slots=10001",
    "machines.depot.bandwidth=0 Mbit/s",
    "machines.depot.speed=0",
    "machines.depot.boot=-1 s",
    "devices.crane.rate=1001 Gbit/s",
    "emergencies.duration=1e12",
    "emergencies.hold=nan",
    "placement.idle_timeout=inf",
    "placement.beta=1.01",
    "serve.max_placements=1e12",
]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
def test_past_a_limit_the_key_is_named_at_once():
    done = subprocess.run(
        [sys.executable, "-c", PAST, *CHANGES], capture_output=True, text=True, timeout=120
    )
    assert dict(zip(CHANGES, done.stdout.splitlines(), strict=False)) == dict.fromkeys(
        CHANGES, "True True"
    ), done.stderr


@pytest.mark.parametrize(
    ("name", "size"),
    [("site.toml", 20_000_001), ("trace.csv", 2_000_000_001), ("my.policy", 1_000_000_001)],
)
def test_a_file_past_its_limit_is_not_read(name, size):
    with Path(name).open("wb") as file:
        file.truncate(size)  # which takes no room
    scenario = {"site.toml": name, "trace.csv": {"machines": [{}], "tasks": {"file": name}}}.get(
        name
    )
    with pytest.raises(fogline.InputError, match="limit"):
        fogline.compare(scenario, name if name.endswith("policy") else "random")


def test_a_full_disk_loses_nothing(lab):
    """In a mount namespace of its own: 64 kB, which holds the old report and no more."""
    Path("small").mkdir()
    script = (
        "mount -t tmpfs -o size=64k none small && echo old > small/report.html && "
        '"$0" -m fogline compare factory --policy none --seeds 1 --out small; echo $?; ls -A small; cat small/*'
    )
    process = lab.start(
        "hub",
        "unshare",
        "-m",
        "sh",
        "-c",
        script,
        sys.executable,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    printed, complaint = process.communicate(timeout=200)
    assert printed.split()[-3:] == ["2", "report.html", "old"]
    assert "No space left" in complaint and "Traceback" not in complaint


def test_it_runs_where_no_cache_can_be_written(lab):
    """The install and the home folder are both read-only."""
    Path("home").mkdir()
    script = (
        'for each in "$1" home; do mount --bind "$each" "$each" && mount -o remount,ro,bind "$each"; done && '
        'env -u XDG_CACHE_HOME HOME=$PWD/home "$0" -m fogline compare factory --policy none --seeds 1 --json'
    )
    words = ("unshare", "-m", "sh", "-c", script, sys.executable, Path(fogline.__file__).parent)
    process = lab.start("hub", *words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    printed, complaint = process.communicate(timeout=200)
    assert '"unmet": 1' in printed, complaint
    assert "NUMBA_CACHE_DIR" in complaint


def test_the_simulator_needs_no_extra_and_nothing_of_linux():
    hidden = "distributed gymnasium matplotlib fastapi uvicorn aiohttp aiomqtt pyroute2 tomli_w"
    Path("sitecustomize.py").write_text(
        f"import os, sys\nsys.modules.update(dict.fromkeys({hidden.split()}))\n"
        "del os.sched_getaffinity, os.sched_setaffinity, os.geteuid"
    )
    env = os.environ | {"PYTHONPATH": str(Path.cwd())}
    done = command("compare", "--policy", "none+random", "--set", "tasks.count=100", env=env)
    assert done.returncode == 0, done.stderr
    for job in ("serve", "demo"):
        assert 'pip install ".[live]"' in command(job, env=env).stderr


_TEXT = st.text('0123456789 .,;:eE+-/"\n\t[]{}=*#kMGbBitsph') | st.text()


@given(_TEXT)
def test_no_text_crashes_a_parser(text):
    Path("link.txt").write_bytes(text.encode(errors="replace"))
    for parse in (
        lambda: [units.parse(text, dimension) for dimension in units.Dimension],
        lambda: load_scenario("city", dict([parse_override(f"tasks.{text}")])),
        lambda: parse_values(f"key={text}"),
        lambda: load_scenario("city", {"machines.0.bandwidth": {"file": "link.txt"}}),
        lambda: read(f"arrival,runtime,size\n{text}".encode(errors="replace")),
        lambda: read(f'[{{"arrival": {text}}}]'.encode(errors="replace"), "trace.json"),
    ):
        try:
            parse()
        except ValueError as error:
            assert type(error) in (ValueError, fogline.InputError) and str(error)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_backlog_past_its_limit_is_refused_before_it_takes_memory():
    script = (
        "import fogline\n"
        "try: fogline.compare('offloading-paper', 'random', set={'tasks.count': 21e6, 'tasks.rate': 1e6})\n"
        "except fogline.InputError as error: print(error)\n"
        # Not `ru_maxrss`, which starts at that of the process that runs the tests.
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    message, kilobytes = subprocess.check_output([sys.executable, "-c", script]).splitlines()
    assert b"limit of 20,000,000" in message and int(kilobytes) < 1_500_000


def test_a_capacity_that_would_loop_without_end_is_refused():
    Path("link.txt").write_text("0 2\n1 4")
    Path("alarms.csv").write_text("device,start,end\ndevice,0,1\ndevice,1e10,1.1e10")
    scenario = {
        "fragments": [{"name": "a", "capacity": {"file": "link.txt"}}],
        "devices": [{"rate": "1 Mbit/s"}],
        "emergencies": {"file": "alarms.csv"},
    }
    with pytest.raises(fogline.InputError, match=r"fragments\.capacity: .* past the limit"):
        fogline.compare(scenario, "none", seeds=1)
