import os
import time
from functools import partial
from pathlib import Path

import pytest
from conftest import require
from lab import until
from services import TOKEN, Listener, Mosquitto
from traffic import Traffic

import fogline

SIZE, RUNTIME, HUB = 4_000_000, 1.0, "10.9.1.1"


def test_from_an_alarm_to_its_answer_as_the_simulator_predicts(lab, serve):
    """Frigate's alarm, a neighbour's loan, an upload beside a stream, and a task on Dask."""
    require("nft")
    lab.host("cams")
    lab.host("harbour")
    lab.run("cams", "ip addr add 10.9.1.11/24 dev to-hub", "ip link set to-hub gso_max_segs 1")
    Path("work.py").write_text(
        f"import time\ndef look(clip): time.sleep({RUNTIME}); return len(clip)"
    )
    lending = {
        "fragments": [
            {
                "name": "centre",
                "threshold": 4,
                "interface": "to-cams",
                "direction": "ingress",
                "url": f"http://{HUB}:8001",
            },
            {
                "name": "harbour",
                "neighbours": "centre",
                "interface": "to-hub",
                "url": "http://10.9.2.2:8002",
            },
        ],
        "devices": [
            {
                "name": "gate",
                "fragment": "centre",
                "priority": 6,
                "rate": "2 Mbit/s",
                "extra": "10 Mbit/s",
                "address": "10.9.1.11",
                "signal": "frigate",
            },
            {
                "name": "street",
                "fragment": "centre",
                "priority": 5,
                "rate": "6 Mbit/s",
                "address": "10.9.1.2",
                "streams": True,
            },
            {
                "name": "webcam",
                "fragment": "harbour",
                "rate": "12 Mbit/s",
                "port": 7000,
                "streams": True,
            },
        ],
    }
    kinds = [{"name": "clip", "function": f"{Path.cwd()}/work.py:look"}]
    live = {
        "tasks": {"kinds": kinds},
        "serve": {"scheduler": lab.dask([30e6])},
        "mqtt": {"host": HUB},
    }
    Mosquitto(1883, HUB, start=partial(lab.start, "hub"))
    options = {"token": TOKEN, "lab": lab}
    serve(
        lending,
        "--fragment=harbour",
        "--host=0.0.0.0",
        name="harbour",
        port=8002,
        host="harbour",
        **options,
    )
    centre = serve(lending | live, "--fragment=centre", "--host=0.0.0.0", port=8001, **options)
    until(
        lambda: (
            centre.ok("GET", "/v1/machines")
            and centre.metric('fogline_neighbour_up{neighbour="harbour"}')
        ),
        60,
    )

    from_gate, times = partial(lab.connect, "cams", source=("10.9.1.11", 0)), []
    with Traffic(lab, "hub") as traffic, Listener(1883, HUB, connect=from_gate) as frigate:
        traffic.flow("street", "cams", HUB, source=("10.9.1.2", 0))
        for _ in range(2):
            time.sleep(0.5)
            began = time.monotonic()
            frigate.send("frigate/gate/review_status", "ALERT", waits=False)
            answer = centre.via(lambda _: from_gate((HUB, 8001))).ok(
                "POST", "/v1/tasks/clip?device=gate", os.urandom(SIZE)
            )
            times.append(time.monotonic() - began)
            assert answer == SIZE
            assert centre.ok("GET", "/v1/loans") == [
                {"lender": "harbour", "borrower": "gate", "rate": 10e6}
            ]
            frigate.send("frigate/gate/review_status", "NONE")

    Path("tasks.csv").write_text(f"arrival,device,size,runtime\n0,gate,{SIZE},{RUNTIME}")
    Path("alarms.csv").write_text("device,start,end\ngate,0,60")
    simulated = {
        "machines": [{"bandwidth": "30 Mbit/s"}],
        "tasks": {"file": "tasks.csv"},
        "emergencies": {"file": "alarms.csv"},
    }
    result = fogline.compare(lending | simulated, ["adaptive+adaptive", "none+adaptive"], seeds=1)
    predicted, without_lending = result.summary["mean_answer"]
    print(f"live {times}, predicted {predicted:.2f} s, with fixed rates {without_lending:.2f} s")
    assert min(times) == pytest.approx(predicted, rel=0.2) and without_lending > 2 * min(times)
