import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from lab import PATH, Lab, NoLab
from services import Mosquitto, Service

settings.register_profile(
    "fogline",
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("fogline")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def require(program):
    """The path of a system program. Without it a test skips, but in CI it fails."""
    found = shutil.which(program, path=PATH)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return found


@pytest.fixture
def simgrid():
    """Runs one of the scripts for SimGrid, from JSON to JSON."""
    python = ["/usr/bin/env", "/usr/bin/python3"]
    if subprocess.run([*python, "-c", "import simgrid"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("python3-simgrid is not installed")

    def play(script, given):
        line = [*python, Path(__file__).with_name(script)]
        done = subprocess.run(line, input=json.dumps(given), capture_output=True, text=True)
        return json.loads(done.stdout or pytest.fail(done.stderr))

    return play


@pytest.fixture(scope="module")  # Playwright keeps an event loop running in this thread
def browser():
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    chromium = require("chromium")
    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield opened
        opened.close()


@pytest.fixture
def serve():
    """Starts `fogline serve` on a scenario, and stops it afterwards."""
    started = []

    def start(scenario, *words, **options):
        started.append(Service(scenario, *words, **options))
        return started[-1].wait()

    yield start
    for service in started:
        service.close()


@pytest.fixture
def broker():
    require("mosquitto")
    started = []

    def start(**options):
        started.append(Mosquitto(**options))
        return started[-1]

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def lab():
    for program in ("unshare", "nsenter", "ip", "tc"):
        require(program)
    try:
        made = Lab()
    except NoLab as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    with made:
        yield made


@pytest.fixture
def mock():
    """Starts made-up model servers, and stops them afterwards."""
    from boxes import Mock

    started = []

    def start(*figures, **named):
        started.append(Mock(*figures, **named))
        return started[-1]

    yield start
    for each in started:
        each.close()
