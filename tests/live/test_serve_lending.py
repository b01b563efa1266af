import random
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest
import trustme
from conftest import require
from lab import until
from services import TOKEN, Listener, free_port

import fogline

SITE = {
    "devices": [
        {"name": "sign", "role": "lender", "rate": "4 Mbit/s", "floor": "1 Mbit/s"},
        {
            "name": "gate",
            "priority": 5,
            "rate": "1 Mbit/s",
            "extra": "2 Mbit/s",
            "signal": "frigate",
        },
        {
            "name": "door",
            "priority": 3,
            "rate": "1 Mbit/s",
            "extra": "2 Mbit/s",
            "signal": "zigbee2mqtt",
        },
    ]
}


def megabits(service):
    return [rate / 1e6 for rate in service.rates().values()]


def test_emergencies_changes_and_reloads(serve):
    service = serve(SITE)
    assert service.ok("PUT", "/v1/emergencies/Gate")["rate"] == 3e6
    service.ok("PUT", "/v1/emergencies/door")
    assert megabits(service) == [1, 3, 2]
    service.ok("PATCH", "/v1/devices/door", {"priority": 9})
    assert megabits(service) == [1, 2, 3]
    service.ok("PUT", "/v1/capacity/fragment", {"capacity": 5e6})
    assert megabits(service) == [1, 1, 3]
    for method, path, body, status in [
        ("PUT", "/v1/emergencies/gaet", None, 404),
        ("PUT", "/v1/emergencies/sign", None, 422),
        ("DELETE", "/v1/emergencies/gate?hodler=me", None, 422),
        ("POST", "/v1/emergencies/gate", None, 405),
        ("PATCH", "/v1/devices/sign", {"rate": "0.5 Mbit/s"}, 422),
        ("PUT", "/v1/capacity/fragment", {"capacity": -1}, 422),
    ]:
        assert service.call(method, path, body)[0] == status
    for bad in ({"devices": [{"rate": "fast"}]}, SITE | {"mqtt": {"host": "127.0.0.1"}}):
        service.write(bad)
        assert service.call("POST", "/v1/reload")[0] == 422
    assert megabits(service) == [1, 1, 3]
    service.write(
        {"devices": [*SITE["devices"], {"name": "new", "role": "lender", "rate": "2 Mbit/s"}]}
    )
    service.process.send_signal(signal.SIGHUP)
    until(lambda: "Reloaded" in service.said)
    assert sum(megabits(service)) == 5  # a reload does not make the uplink any faster
    service.ok("PUT", "/v1/capacity/fragment", {"capacity": "8 Mbit/s"})
    assert sum(megabits(service)) == 8 and megabits(service)[1:3] == [3, 3]
    for name in ("gate", "door"):
        assert not service.ok("DELETE", f"/v1/emergencies/{name}")["emergency"]
    assert megabits(service) == [4, 1, 1, 2] and not service.ok("GET", "/v1/loans")


def test_emergencies_and_changes_survive_kill_9_and_still_expire(serve):
    service = serve(SITE)
    service.ok("PATCH", "/v1/devices/door", {"extra": 500_000})
    service.ok("PUT", "/v1/emergencies/gate?holder=uploader", {"extra": "1.5 Mbit/s"})
    service.ok("PUT", "/v1/emergencies/door")
    service.stop(signal.SIGKILL)
    service = serve(SITE)
    service.ok("DELETE", "/v1/emergencies/gate")
    assert megabits(service) == [2, 2.5, 1.5]
    service.stop(signal.SIGKILL)
    service = serve(SITE, "--set", "emergencies.max_duration=0.5")
    assert megabits(service) == [4, 1, 1] and service.metric("fogline_expired_total") == 2


@pytest.mark.parametrize("policy", ["adaptive", "lowest-first"])
def test_the_log_replays_to_the_same_rates(serve, policy):
    rng = random.Random(5)
    devices = [
        {
            "name": f"d{n}",
            "priority": rng.randint(1, 3),
            "rate": f"{rng.randint(2, 9)} Mbit/s",
            "extra": f"{rng.randint(1, 9)} Mbit/s",
        }
        for n in range(8)
    ]
    service = serve({"devices": devices}, "--policy", policy)
    live = [service.rates()]
    for step in range(150):
        name = f"d{rng.randrange(8)}"
        if step % 20 == 10:
            service.ok("PUT", "/v1/capacity/fragment", {"capacity": rng.randint(10, 60) * 1e6})
        else:
            service.ok(
                "PUT" if not step or rng.random() < 0.4 else "DELETE", f"/v1/emergencies/{name}"
            )
        live.append(service.rates())
    for name in live[0]:
        service.ok("DELETE", f"/v1/emergencies/{name}")
        live.append(service.rates())
    service.stop()
    log = fogline.compare(service.state / "fragment.toml", policy, seeds=1, log=True).lending.rates
    replayed = [dict(log.head(8).select("device", "rate").iter_rows())]
    for _, rows in log.slice(8).group_by("time", maintain_order=True):
        replayed.append(replayed[-1] | dict(rows.select("device", "rate").iter_rows()))
    distinct = [
        rates for rates, before in zip(live, [None, *live], strict=False) if rates != before
    ]
    assert replayed == distinct and len(distinct) > 20


def test_what_q_learning_learns_is_kept(serve):
    service = serve(SITE, "--policy", "q-learning")
    for method in ("PUT", "DELETE") * 5:
        service.ok(method, "/v1/emergencies/gate")
    service.stop(signal.SIGTERM)
    learned = fogline.Trained.load(service.state / "q-learning.policy").arrays["q"]
    serve(SITE, "--policy", "q-learning").stop()
    assert (
        learned.any()
        and (fogline.Trained.load(service.state / "q-learning.policy").arrays["q"] == learned).all()
    )


def test_mqtt_in_and_out_through_a_broker_that_dies(serve, broker):
    mosquitto, topic = broker(), "frigate/gate/review_status"
    fragment = {"name": "site", "capacity_feed": {"topic": "lte/up", "unit": "kbit/s"}}
    scenario = SITE | {
        "mqtt": {"host": "127.0.0.1", "port": mosquitto.port},
        "fragments": [fragment],
        "emergencies": {"max_duration": 3},
    }
    service = serve(scenario)

    def published(client, *rates):
        names = [f"fogline/{name}/rate" for name in ("sign", "gate", "door")]
        until(
            lambda: (
                [client.latest.get(name) for name in names] == [str(int(r * 1e6)) for r in rates]
            )
        )

    with Listener(mosquitto.port) as client:
        published(client, 4, 1, 1)
        for junk in (b"\xff", b"maybe", b"A" * 100_000):
            client.send(topic, junk)
        client.send("zigbee2mqtt/door", '{"contact": false}')
        published(client, 2, 1, 3)
        assert service.metric("fogline_unreadable_total") == 3
        client.send("zigbee2mqtt/door", '{"contact": true}')
        client.send("lte/up", "5000")
        published(client, 3, 1, 1)
        client.send(topic, "ALERT", retain=True)
        published(client, 1, 3, 1)
        published(client, 3, 1, 1)  # it expires
    service.stop(signal.SIGKILL)
    with Listener(mosquitto.port) as client:
        until(lambda: client.latest.get("fogline/site/status") == "offline")
    service = serve(scenario)
    until(lambda: service.metric("fogline_signals_total") == 1)
    assert megabits(service) == [3, 1, 1]  # the retained alarm does not start it again
    mosquitto.kill()
    until(lambda: not service.metric("fogline_broker_up"))
    service.ok("PUT", "/v1/capacity/site", {"capacity": 6e6})
    mosquitto.restart()
    with Listener(mosquitto.port) as client:
        published(client, 4, 1, 1)
        client.send("zigbee2mqtt/door", '{"smoke": true}')
        published(client, 2, 1, 3)
        assert service.stop() == 0
        published(client, 4, 1, 1)
        until(lambda: client.latest.get("fogline/site/status") == "offline")


def test_a_broker_with_tls_and_a_password(serve, broker, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("both.pem")
    subprocess.run([require("mosquitto_passwd"), "-c", "-b", "users", "fog", "s3cret"], check=True)
    files = {"certfile": "both.pem", "keyfile": "both.pem", "password_file": "users"}
    mosquitto = broker(more="\n".join(f"{key} {tmp_path / name}" for key, name in files.items()))
    mqtt = {
        "host": "127.0.0.1",
        "port": mosquitto.port,
        "username": "fog",
        "password_file": "secret",
    }
    for password, trust, is_up in (
        ("wrong", {"ca_file": "ca.pem"}, 0),
        ("s3cret", {"tls": True}, 0),
        ("s3cret\r\n", {"ca_file": "ca.pem"}, 1),
    ):
        Path("secret").write_text(password, newline="")
        service = serve(SITE | {"mqtt": mqtt | trust})
        assert service.metric("fogline_broker_up") == is_up and "s3cret" not in service.said
        assert ("No connection to the broker" in service.said) != is_up
        service.stop()


def test_a_dry_run_says_what_it_would_do_and_keeps_nothing(serve):
    devices = [each | {"address": f"10.0.0.{n}"} for n, each in enumerate(SITE["devices"])]
    service = serve(
        {"devices": devices, "fragments": [{"name": "site", "interface": "none0"}]}, "--dry-run"
    )
    service.ok("PUT", "/v1/emergencies/gate")
    service.stop()
    assert "would add the class gate at 1,000,000 bit/s, for from 10.0.0.1/32" in service.said
    assert service.said.index("set sign to 2,000,000") < service.said.index("set gate to 3,000,000")
    assert not service.state.exists()


def test_two_nodes_with_no_kernel_need_a_token_and_let_leases_expire(serve):
    ports = {"a": free_port(), "b": free_port()}
    scenario = {
        "fragments": [
            {"name": name, "neighbours": ["a"], "url": f"http://127.0.0.1:{port}"}
            for name, port in ports.items()
        ],
        "devices": [SITE["devices"][0] | {"fragment": "b"}, SITE["devices"][1] | {"fragment": "a"}],
        "lending": {"lease": 1},
    }
    for words, problem in (((), "--fragment"), (("--fragment", "a"), "FOGLINE_TOKEN")):
        refused = serve(scenario, *words)
        assert refused.process.wait() == 2 and problem in refused.said
    a, b = (
        serve(scenario, "--fragment", name, name=name, port=port, token=TOKEN)
        for name, port in ports.items()
    )
    a.ok("PUT", "/v1/emergencies/gate")
    until(lambda: megabits(a) + megabits(b) == [3, 2])
    assert a.ok("GET", "/v1/loans") == [{"lender": "b", "borrower": "gate", "rate": 2e6}]
    assert b.call("POST", "/v1/leases", {}, Authorization="Bearer wrong")[0] == 401
    a.stop(signal.SIGKILL)
    until(lambda: megabits(b) == [4])


def test_state_of_another_version_or_kind_is_left_alone(serve):
    serve(SITE).stop()
    with sqlite3.connect("site-state/state.sqlite") as db:
        db.execute("PRAGMA user_version = 3")
    db.close()
    assert "Upgrade fogline" in serve(SITE).said
    Path("site-state/state.sqlite").write_text("not a database, " * 100)
    assert "is damaged" in serve(SITE).said
    Path("site-state/state.sqlite").unlink()
    Path("site-state/emergencies.csv").write_text("my,own\nfile,")
    assert "not fogline's log" in serve(SITE).said
    assert Path("site-state/emergencies.csv").read_text() == "my,own\nfile,"


def test_an_edited_scenario_overrules_what_the_api_said_before_the_restart(serve):
    service = serve(SITE | {"fragments": [{"name": "site"}]})
    service.ok("PUT", "/v1/capacity/site", {"capacity": "20 Mbit/s"})
    service.ok("PATCH", "/v1/devices/gate", {"rate": "3 Mbit/s"})
    service.stop()
    edited = {
        "devices": SITE["devices"][:2],
        "fragments": [{"name": "site", "capacity": "3 Mbit/s"}],
    }
    assert megabits(serve(edited)) == [2, 1]


def test_a_broker_that_cannot_be_one_does_not_stop_the_start(serve):
    assert serve(SITE | {"mqtt": {"host": "broker..invalid"}}).metric("fogline_broker_up") == 0


def test_each_alarm_and_loan_has_one_line_in_the_log(serve):
    service = serve(SITE)
    for _ in range(2):
        service.ok("PUT", "/v1/emergencies/gate")
    until(lambda: "lends" in service.said)
    service.ok("DELETE", "/v1/emergencies/gate")
    until(lambda: "given back" in service.said)
    lines = [
        "gate is in an emergency",
        "sign lends 2.00 Mbit/s to gate",
        "of gate has ended",
        "gate has given back what sign lent",
    ]
    assert [service.said.count(line) for line in lines] == [1] * 4
