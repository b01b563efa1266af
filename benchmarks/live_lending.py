"""The live fog node, with real TCP flows through a router in the lab.

    python benchmarks/live_lending.py [alarm] [neighbour] [cameras] [flood]

Times run from an alarm's publication until the kernel announces the new rate.
"""

import re
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from common import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from lab import Lab, until
from services import TOKEN, Listener, Mosquitto, Service
from traffic import FIRST_DEVICE, SINK_PORT, Traffic, Witness

CLOUD, CLIP_PORT = "10.9.2.2", 5002
CLIP_CLASS = "Fixed: floors, and a class for clips, by their port"


def address(number):
    return f"10.9.1.{11 + number}"


@contextmanager
def router(cameras):
    """The broker is in the cloud, so an alarm must cross the shaped link."""
    with Lab() as lab:
        lab.host("cams")
        lab.host("cloud")
        lab.run("cams", "ip link set to-hub gso_max_segs 1")
        for number in range(cameras):
            lab.run("cams", f"ip addr add {address(number)}/24 dev to-hub")
        Mosquitto(1883, CLOUD, start=partial(lab.start, "cloud"))
        with Traffic(lab, "cloud", (SINK_PORT, CLIP_PORT)) as traffic:
            for number in range(cameras):
                traffic.flow(str(number), "cams", CLOUD, source=(address(number), 0))
            yield lab, traffic


def speaker(lab, number=0):
    return Listener(1883, CLOUD, connect=partial(lab.connect, "cams", source=(address(number), 0)))


def alarm(is_neighbour, rounds=300):
    gate = {
        "name": "gate",
        "priority": 5,
        "rate": "2 Mbit/s",
        "extra": "12 Mbit/s",
        "signal": "frigate",
    }
    signs = {"name": "sign", "count": 4, "role": "lender", "rate": "4 Mbit/s", "floor": "1 Mbit/s"}
    fragments = [{"name": "a", "interface": "to-cloud", "url": "http://10.9.3.1:8001"}]
    fragments += [
        {"name": "b", "neighbours": "a", "interface": "to-hub", "url": "http://10.9.3.2:8002"}
    ]
    scenario = {
        "fragments": fragments[: 1 + is_neighbour],
        "devices": [
            gate | {"fragment": "a", "address": address(0)},
            signs | {"fragment": "ab"[is_neighbour], "address": address(1)},
        ],
        "mqtt": {"host": CLOUD},
    }
    with router(1 if is_neighbour else 5) as (lab, traffic):
        lab.host("other")
        for name, host, port in [("a", "hub", 8001), ("b", "other", 8002)][: 1 + is_neighbour]:
            words = ("--fragment", name, "--host", "0.0.0.0")
            Service(scenario, *words, name=name, port=port, token=TOKEN, lab=lab, host=host).wait()
        witness, times, errors = Witness(lab), [], []
        with speaker(lab) as client:
            time.sleep(2)
            for number in range(rounds):
                for word, rate in (("ALERT", 14e6), ("NONE", 2e6)):
                    first, sent = len(witness), time.monotonic()
                    client.send("frigate/gate/review_status", word, waits=False)
                    time.sleep(0.1)

                    def written(first=first, rate=rate):
                        return [
                            c[0] for c in witness.changes(first) if c[2:] == (FIRST_DEVICE, rate)
                        ]

                    times += [until(written)[0] - sent] * (word == "ALERT")
                    if number < 5:  # the flows' rates from half a second to one after the alarm
                        time.sleep(sent + 0.5 - time.monotonic())
                        errors.append(abs(traffic.rates(0.5)["0"] / rate - 1))
    median, p99 = np.quantile(times, [0.5, 0.99]) * 1e3
    who = "A neighbour" if is_neighbour else "Four lenders"
    return [who, f"{median:.1f}", f"{p99:.1f}", f"{max(errors):.1%}"]


def cameras(size=2_000_000):
    """Eight cameras stream on 16 Mbit/s. Each in turn has an emergency, and its clip takes over."""
    floor, fixed = (
        400_000,
        {
            "Fixed: equal rates, ceil": lambda n: (2_000_000, 0),
            "Fixed: equal rates, ceil, prio": lambda n: (2_000_000, n),
            "Fixed: floors, ceil, prio": lambda n: (floor, n),
            "Fixed: floors, ceil, one prio": lambda n: (floor, 0),
            CLIP_CLASS: lambda n: (floor, 1),
        },
    )
    rows = []
    for name in ("fogline", *fixed):
        with router(8) as (lab, traffic):
            if name in fixed:
                fix_rules(lab, fixed[name], 16_000_000 - 8 * floor if name == CLIP_CLASS else 0)
            else:
                devices = {
                    "name": "cam",
                    "count": 8,
                    "rate": "2 Mbit/s",
                    "extra": "14 Mbit/s",
                    "floor": f"{floor} bit/s",
                    "signal": "frigate",
                    "address": address(0),
                }
                fragment = {"name": "site", "interface": "to-cloud", "capacity": "16 Mbit/s"}
                Service(
                    {"fragments": [fragment], "devices": [devices], "mqtt": {"host": CLOUD}},
                    lab=lab,
                ).wait()
            times, least, delivered = [], np.inf, np.inf
            with speaker(lab) as client:
                for number in range(8):
                    time.sleep(1)
                    topic, source = f"frigate/cam-{number + 1}/review_status", (address(number), 0)
                    traffic.stop(str(number))
                    before, sent = traffic.received(), class_bytes(lab)
                    client.send(topic, "ALERT", waits=False)
                    times.append(traffic.clip(size, "cams", CLOUD, CLIP_PORT, source=source))
                    delivered = min(delivered, *traffic.rates_since(before).values())
                    others = np.delete(class_bytes(lab) - sent, number)
                    least = min(least, 8 * others.min() / (time.monotonic() - before[1]))
                    client.send(topic, "NONE", waits=False)
                    traffic.flow(str(number), "cams", CLOUD, source=source)
            rows.append(
                [
                    name,
                    f"{np.mean(times):.1f}",
                    f"{max(times):.1f}",
                    f"{least / floor:.2f}",
                    f"{delivered / floor:.2f}",
                ]
            )
    print_table(
        "A clip of 2 MB",
        ["", "Mean (s)", "Worst (s)", "Slowest class ÷ its floor", "Its TCP, in order"],
        rows,
    )


def class_bytes(lab):
    """What each camera's class has sent so far."""
    shown = lab.run("hub", "tc -s class show dev to-cloud")
    found = re.findall(r"class htb \w+:(\w\w) .*\n Sent (\d+)", shown)
    return np.array([int(sent) for _, sent in sorted(found)])


def fix_rules(lab, rule, clip_rate):
    tc = "tc {} add dev to-cloud {}".format
    lab.run(
        "hub",
        tc("qdisc", "root handle 1: htb"),
        tc("class", "parent 1: classid 1:1 htb rate 16mbit quantum 1514"),
    )
    if clip_rate:
        lab.run(
            "hub",
            tc("class", f"parent 1:1 classid 1:2 htb rate {clip_rate}bit ceil 16mbit prio 0"),
            tc("qdisc", "parent 1:2 bfifo limit 70000"),
            tc(
                "filter",
                f"parent 1: protocol ip prio 1 u32 match ip dport {CLIP_PORT} 0xffff flowid 1:2",
            ),
        )
    for number in range(8):
        (rate, prio), name = rule(number), f"1:{10 + number}"
        lab.run(
            "hub",
            tc("class", f"parent 1:1 classid {name} htb rate {rate}bit ceil 16mbit prio {prio}"),
            tc("qdisc", f"parent {name} bfifo limit 70000"),
            tc(
                "filter",
                f"parent 1: protocol ip prio 2 u32 match ip src {address(number)} flowid {name}",
            ),
        )


def flood(share, devices=1000, rate=1000, seconds=60):
    """Random signals, which keep about `share` of the devices in an emergency."""
    entry = {
        "name": "cam",
        "count": devices,
        "rate": "1 Mbit/s",
        "extra": "3 Mbit/s",
        "signal": "frigate",
        "address": "10.10.0.1",
    }
    scenario = {
        "fragments": [{"name": "site", "interface": "to-cloud"}],
        "devices": [entry],
        "mqtt": {"host": CLOUD},
    }
    with router(1) as (lab, _), speaker(lab) as client:
        service, rng = Service(scenario, lab=lab).wait(), np.random.default_rng(0)
        process, megabytes, began = psutil.Process(service.process.pid), [], time.monotonic()
        for number in range(rate * seconds):
            time.sleep(max(began + number / rate - time.monotonic(), 0))
            word = "ALERT" if rng.random() < share else "NONE"
            client.send(f"frigate/cam-{rng.integers(devices) + 1}/review_status", word, waits=False)
            if number % (10 * rate) == 10 * rate - 1:
                megabytes.append(process.memory_info().rss / 1e6)
        ended = time.monotonic()
        until(lambda: service.metric("fogline_signals_total") == rate * seconds, 60)
        wanted = [max(each // 8, 125) * 8 for each in service.rates().values()]
        settled, shown = time.monotonic() - ended, lab.run("hub", "tc class show dev to-cloud")
        assert np.allclose(in_kernel(shown), wanted, atol=1000)
        writes = service.metric("fogline_kernel_writes_total")
    return [
        f"{share:.0%}",
        f"{rate * seconds / (ended - began):,.0f}",
        f"{settled:.2f}",
        f"{writes:,.0f}",
        f"{megabytes[0]:.0f} to {megabytes[-1]:.0f}",
    ]


def in_kernel(shown):
    found = re.findall(r"class htb f09:(\w+) .*? rate (\d+)([KMG]?)bit", shown)
    rates = {
        int(number, 16): int(rate) * 1000 ** " KMG".index(unit or " ")
        for number, rate, unit in found
    }
    return [rates[number] for number in sorted(rates) if number >= FIRST_DEVICE]


if __name__ == "__main__":
    parts = sys.argv[1:] or ["alarm", "neighbour", "cameras", "flood"]
    if rows := [alarm(part == "neighbour") for part in ("alarm", "neighbour") if part in parts]:
        print_table(
            "From alarm to rate",
            ["Who lends", "Median (ms)", "p99 (ms)", "The flow's error within 1 s"],
            rows,
        )
    if "cameras" in parts:
        cameras()
    if "flood" in parts:
        headers = [
            "In an emergency",
            "Signals a second",
            "Settled after (s)",
            "Kernel writes",
            "Memory (MB)",
        ]
        print_table("1,000 devices for a minute; none lost", headers, [flood(0.1), flood(0.5)])
