"""Real workers in the lab, which die, freeze, are cut off and join. The file is its own driver."""

import json
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import wait
from pathlib import Path

import pytest


def drive(address, folder, has_steps):
    import fogline

    calls = Counter()
    with fogline.Executor(
        address, state=folder, set={"serve.patience": 3, "placement.beta": 0}
    ) as executor:
        while len(executor.machines()) < 4:
            time.sleep(0.1)
        links = {name: each["bandwidth"] for name, each in executor.machines().items()}
        work = lambda number, content: time.sleep(0.04) or (number, len(content))  # noqa: E731
        inputs = [bytes(20_000)] * 1000
        if has_steps:  # whose results are on the workers when those fail
            inputs = [executor.submit(bytes, 20_000) for _ in range(1000)]
            wait(inputs[:300])
        print(flush=True)
        futures = [executor.submit(work, number, each) for number, each in enumerate(inputs)]
        for number, future in enumerate(futures):
            future.add_done_callback(lambda _, number=number: calls.update([number]))
        assert not wait(futures, 100).not_done
        states = {name: each["state"] for name, each in executor.machines().items()}
    return {
        "results": [f.result() for f in futures],
        "calls": list(calls.values()),
        "links": links,
        "states": states,
    }


@pytest.mark.parametrize("has_steps", [False, True])
def test_every_future_resolves_once_whatever_befalls_the_workers(lab, has_steps):
    import polars as pl

    rates, state = {"w1": 40e6, "w2": 20e6, "w3": 10e6, "w4": 5e6}, lab.folder / "state"
    arguments = json.dumps(
        {"address": lab.dask(rates.values()), "folder": str(state), "has_steps": has_steps}
    )
    lab.worker("deaf", None)  # it reaches the scheduler, but nothing reaches its port
    lab.run("deaf", "nft add table inet wall")
    for words in (
        "chain inet wall way { type filter hook input priority 0 ; }",
        "rule inet wall way tcp flags syn / syn,ack drop",
    ):
        lab.run("deaf", f"nft add {words}")
    driver = lab.python(
        "hub",
        __file__,
        arguments,
        stdout=subprocess.PIPE,
        env={"PYTHONPATH": str(Path(__file__).parents[1])},
    )
    driver.stdout.readline()
    for harm in (
        lambda: lab.workers["w1"].kill(),
        lambda: lab.workers["w2"].send_signal(signal.SIGSTOP),
        lambda: lab.worker("late", 40e6),
        lambda: lab.run("w3", "ip link set to-hub down"),
    ):
        time.sleep(0.5)
        harm()
    found = json.loads(driver.communicate(timeout=150)[0])
    assert found["results"] == [[number, 20_000] for number in range(1000)]
    assert found["calls"] == [1] * 1000
    assert found["links"].keys() == rates.keys()
    assert all(0.5 < found["links"][name] / rate < 1.3 for name, rate in rates.items()), found[
        "links"
    ]
    assert {name for name, state in found["states"].items() if state != "down"} == {"w4", "late"}
    log = pl.read_csv(state / "tasks.csv")
    assert (log.filter(kind="bytes").height > 1000) == has_steps
    assert log.filter(kind="<lambda>").height == 1000 and set(log["machine"]) >= {
        "w1",
        "w4",
        "late",
    }


if __name__ == "__main__":
    print(json.dumps(drive(**json.loads(sys.argv[1]))))
