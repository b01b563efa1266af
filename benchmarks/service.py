"""Requests a second through `fogline serve`. Needs wrk."""

import re
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from common import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from services import Service

# Every placement is left open, which is the worst case for the queues.
CALLS = {
    "POST /v1/placements": '{"kind": "detect", "size": 500000}',
    "PUT /v1/emergencies/cam-1": "",
}


def rate(service, call, body):
    method, path = call.split()
    Path("call.lua").write_text(f"wrk.method = '{method}'\nwrk.body = '{body}'")
    line = ["wrk", "-t1", "-c16", "-d3s", "-s", "call.lua", service.url + path]
    printed = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in printed, printed
    return float(re.search(r"Requests/sec:\s*([\d.]+)", printed)[1])


rows = []
for count in (24, 1000):
    scenario = {
        "machines": [
            {"count": count, "slots": 4, "bandwidth": {"uniform": ["5 Mbit/s", "50 Mbit/s"]}}
        ],
        "devices": [{"name": "cam", "count": count, "rate": "1 Mbit/s"}],
        "serve": {"max_placements": 1_000_000},
    }
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        service = Service(scenario).wait()
        try:
            rounds = [[rate(service, *each) for each in CALLS.items()] for _ in range(3)]
        finally:
            service.close()
    best = list(map(max, *rounds))
    rows.append([f"{count:,}", *(f"{each:,.0f}" for each in best)])
print_table("Requests a second", ["Machines and devices", *CALLS], rows)
