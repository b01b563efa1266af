import http.client
import json
import socket
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import polars as pl
import pytest
import trustme
from lab import until
from services import TOKEN, free_port

import fogline

PAIR = {
    "machines": [
        {"name": "near", "bandwidth": "8 Mbit/s"},
        {"name": "far", "bandwidth": "1 Mbit/s", "kinds": ["detect"]},
    ],
    "tasks": {"kinds": [{"name": "detect", "runtime": "20 s"}]},
}


def place(service, kind="detect", size=1e6):
    return service.ok("POST", "/v1/placements", {"kind": kind, "size": size})


def tasks_on(service):
    return {name: each["tasks"] for name, each in service.ok("GET", "/v1/machines").items()}


def test_placements_follow_the_model_and_may_end_out_of_turn(serve):
    service = serve(PAIR, "--policy", "earliest-finish")
    placed = [place(service) for _ in range(3)]
    assert [each["machine"] for each in placed] == ["near", "far", "near"]
    assert [each["predicted_delay"] for each in placed] == pytest.approx([21, 28, 41], abs=1)
    service.ok("POST", f"/v1/placements/{placed[2]['id']}/done", {"runtime": 2})
    assert tasks_on(service) == {"near": 1, "far": 1}
    assert service.call("POST", f"/v1/placements/{placed[2]['id']}/done")[0] == 404
    assert place(service, "=other()")["machine"] == "near"
    assert service.metric("fogline_placements_total") == 4
    assert service.metric('fogline_machine_tasks{machine="near"}') == 2


def test_run_times_and_the_log_survive_a_restart(serve):
    service = serve(PAIR)
    for _ in range(5):
        service.ok(
            "POST", f"/v1/placements/{place(service, '=new', 0)['id']}/done", {"runtime": "7 s"}
        )
    assert service.stop() == 0
    with (service.state / "tasks.csv").open("a") as log:
        log.write("1798884537.1,torn")
    again = serve(PAIR)
    placed = place(again, "=new", 0)
    assert placed["predicted_delay"] == pytest.approx(7)
    again.ok("POST", f"/v1/placements/{placed['id']}/done", {"runtime": 1})
    log = pl.read_csv(again.state / "tasks.csv")
    assert log["runtime"].to_list() == [7] * 5 + [1] and set(log["kind"]) == {"'=new"}
    assert fogline.compare(again.state / "fleet.toml", "hybrid", seeds=1).placement.count == 6


def test_a_learner_keeps_what_it_learns(serve):
    for seen in (3, 6):
        service = serve(PAIR, "--policy", "q-table")
        for _ in range(3):
            service.ok("POST", f"/v1/placements/{place(service)['id']}/done")
        service.stop()
        assert fogline.Trained.load(service.state / "q-table.policy").arrays["seen"][1] == seen


def test_limits_and_bad_requests(serve):
    service = serve(PAIR | {"serve": {"max_placements": 2, "report_timeout": 1}})
    for body, status, words in [
        (b"{", 422, "JSON"),
        (b"[]", 422, "JSON object"),
        (b"[" * 5000, 422, "JSON"),
        (b'{"size": NaN}', 422, "size"),
        ({"size": -1}, 422, "zero or more"),
        ({"size": "4 Mb"}, 422, "Mbit"),
        ({"host": "elsewhere"}, 422, "unknown key"),
        (b" " * 70_000, 413, "limit"),
    ]:
        got, answer = service.call("POST", "/v1/placements", body)
        assert (got, words in answer["detail"]) == (status, True), answer
    first, _ = place(service), place(service)
    assert service.call("POST", "/v1/placements", {})[0] == 429
    until(lambda: not any(tasks_on(service).values()))
    assert service.call("POST", f"/v1/placements/{first['id']}/done")[0] == 404
    assert service.metric("fogline_placements_timed_out_total") == 2
    assert service.call("POST", "/v1/tasks/detect", b"")[0] == 404
    assert service.call("GET", "/v1/forward/detect/x")[0] == 404


def test_a_page_from_elsewhere_cannot_drive_it(serve):
    service = serve(PAIR)
    for headers in (
        {"Origin": "http://example.org"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{service.port + 1}"},
        {"Host": f"rebound.example:{service.port}"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ):
        assert service.call("POST", "/v1/placements", {}, **headers)[0] == 403
    assert (
        service.call(
            "POST", "/v1/placements", {}, Origin=service.url, Sec_Fetch_Site="same-origin"
        )[0]
        == 200
    )
    assert sum(tasks_on(service).values()) == 1


def test_tokens_and_tls(serve):
    refused = serve(PAIR, "--host", "0.0.0.0")
    assert refused.process.wait() == 2 and "needs a token" in refused.said
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("both.pem")
    service, context = (
        serve(PAIR, "--tls-cert", "both.pem", token=TOKEN),
        ssl.create_default_context(),
    )
    authority.configure_trust(context)

    def status(path, token):
        connection = http.client.HTTPSConnection("127.0.0.1", service.port, context=context)
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().status

    assert [status(path, "wrong") for path in ("/v1/machines", "/metrics", "/docs")] == [
        401,
        401,
        200,
    ]
    assert status("/v1/machines", TOKEN) == 200
    taken = serve(PAIR, name="second", port=service.port)
    assert taken.process.wait() == 2 and "Cannot listen" in taken.said


def test_functions_run_on_the_body_and_sigterm_lets_them_end(serve):
    Path("work.py").write_text(
        "import time, numpy\n"
        "def count(body):\n    time.sleep(float(body[:3]))\n    return {'bytes': numpy.int64(len(body))}\n"
    )
    kinds = [
        {"name": "count", "function": "work.py:count"},
        {"name": "pack", "function": "base64:b64encode"},
    ]
    limits = {"max_body": "1 MB", "max_tasks": 2}
    service = serve({"machines": [{"slots": 2}], "tasks": {"kinds": kinds}, "serve": limits})
    assert service.ok("POST", "/v1/tasks/count", b"0.0" + bytes(500_000)) == {"bytes": 500_003}
    assert service.ok("POST", "/v1/tasks/pack", b"fog") == b"Zm9n"
    status, answer = service.call("POST", "/v1/tasks/count", b"bad")
    assert status == 422 and "ValueError" in answer["detail"]
    assert service.call("POST", "/v1/tasks/count", b"", Content_Length="2000000")[0] == 413
    assert service.call("POST", "/v1/tasks/count", iter([bytes(600_000)] * 2))[0] == 413
    with ThreadPoolExecutor() as pool:
        slow = [pool.submit(service.ok, "POST", "/v1/tasks/count", b"2.0") for _ in range(2)]
        until(lambda: tasks_on(service) == {"machine": 2})
        assert service.call("POST", "/v1/tasks/count", b"0.0")[0] == 429
        assert service.stop() == 0
        assert [each.result() for each in slow] == [{"bytes": 3}] * 2


class Machine(BaseHTTPRequestHandler):
    """It answers only while the file `awake` exists, and tells what it was sent."""

    protocol_version, gate, seen = "HTTP/1.1", threading.Event(), []

    def do_GET(self):
        if self.path == "/base/broken/x":
            self.send_error(500)
            return
        if self.path == "/base/stream" or self.path == "/base/break":
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(b"5\r\nfirst\r\n")
            self.close_connection = True
            if self.path == "/base/stream" and self.gate.wait(20):
                self.wfile.write(b"4\r\nlast\r\n0\r\n\r\n")
            return
        length, size = int(self.headers.get("Content-Length", 0)), 0
        while size < length:
            size += len(self.rfile.read1(length - size))
            self.seen.append(size)
        content = json.dumps(
            {"path": self.path, "size": size, "headers": dict(self.headers)}
        ).encode()
        self.send_response(302 if "moved" in self.path else 200 if Path("awake").exists() else 503)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(content))
        self.send_header("Location", "/base/elsewhere")
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def url():
    Machine.gate.clear()
    with ThreadingHTTPServer(("127.0.0.1", 0), Machine) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}/base"
        Machine.gate.set()
        server.shutdown()


def python(code):
    return [sys.executable, "-S", "-c", f"import os, sys; {code}", "{name}; touch injected"]


def test_the_proxy_streams_both_ways_to_its_own_machines_only(serve, url):
    Path("awake").touch()
    dead = {"name": "dead", "url": f"http://127.0.0.1:{free_port()}", "speed": 100}
    service = serve({"machines": [dead, {"name": "gpu", "url": url}]}, token=TOKEN)
    seen = service.ok("POST", "/v1/forward/chat/api/a%20b?q=1&r=%2F", b"hello", X_Mine="kept")
    assert (seen["path"], seen["size"], seen["headers"]["x-mine"]) == (
        "/base/api/a%20b?q=1&r=%2F",
        5,
        "kept",
    )
    assert TOKEN not in str(seen) and "dead is passed over" in service.said
    assert (
        service.ok("GET", "/v1/forward/chat//other.example/x")["path"] == "/base//other.example/x"
    )
    assert service.call("GET", "/v1/forward/chat/%2e%2e/secret")[0] == 422
    assert service.call("GET", "/v1/forward/chat/moved")[0] == 302

    answer = service.open("GET", "/v1/forward/chat/stream")
    assert (answer.read(5), answer.headers["fogline-machine"]) == (b"first", "gpu")
    assert tasks_on(service)["gpu"] == 1
    Machine.gate.set()
    assert answer.read() == b"last"

    def upload():
        Machine.seen.clear()
        yield bytes(2_000_000)
        until(lambda: Machine.seen)
        yield bytes(1_000_000)

    assert (
        service.ok("POST", "/v1/forward/chat/big", upload(), Content_Length="3000000")["size"]
        == 3e6
    )
    with pytest.raises(http.client.IncompleteRead):
        service.open("GET", "/v1/forward/chat/break").read()
    until(lambda: service.call("GET", "/v1/forward/chat/again")[0] == 200)


def test_a_client_that_leaves_frees_its_slot(serve, url):
    service = serve({"machines": [{"url": url}]})
    with socket.create_connection(("127.0.0.1", service.port)) as client:
        client.sendall(b"GET /v1/forward/chat/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 200")
    until(lambda: tasks_on(service) == {"machine": 0}, 5)


def test_machines_wake_on_demand_and_sleep_unless_they_refuse(serve, url):
    wake = python("open('woken', 'a').write(sys.argv[1]); os.system('(sleep 0.5; touch awake) &')")
    sleep = python(
        "open('asked', 'a').write('x'); os.path.exists('busy') and sys.exit(1); os.remove('awake')"
    )
    machines = [
        {"name": "broken", "url": url, "speed": 100, "wake": python("sys.exit(3)")},
        {"name": "gpu", "url": url, "slots": 3, "wake": wake, "sleep": sleep},
    ]
    service = serve({"machines": machines, "placement": {"idle_timeout": 0.3}})

    def states():
        return [each["state"] for each in service.ok("GET", "/v1/machines").values()]

    assert states() == ["asleep", "asleep"]
    Path("busy").touch()
    with ThreadPoolExecutor() as pool:
        assert [*pool.map(lambda _: service.call("GET", "/v1/forward/chat/x")[0], range(3))] == [
            200
        ] * 3
    assert Path("woken").read_text() == "gpu; touch injected" and not Path("injected").exists()
    assert "exited with status 3" in service.said
    until(lambda: Path("asked").exists() and len(Path("asked").read_text()) > 1)
    assert (
        states() == ["down", "awake"] and service.call("POST", "/v1/machines/gpu/sleep")[0] == 409
    )
    Path("busy").unlink()
    until(lambda: states() == ["down", "asleep"])
    assert not Path("awake").exists()
    service.ok("POST", "/v1/machines/gpu/wake")
    until(Path("awake").exists)


def test_an_alarm_wakes_a_machine_and_its_tasks_are_urgent(serve):
    machines = [
        {"name": "small", "always_on": True},
        {"name": "big", "speed": 4, "wake": python("open('woken', 'w')")},
    ]
    scenario = {
        "machines": machines,
        "placement": {"beta": 0.99},
        "tasks": {"kinds": [{"name": "clip", "runtime": "8 s"}]},
        "devices": [{"name": "gate", "rate": "1 Mbit/s"}],
        "emergencies": {"deadline": "3 s"},
        "serve": {"wake_for": "clip"},
    }
    service, task = serve(scenario), {"kind": "clip", "device": "gate"}
    calm = service.ok("POST", "/v1/placements", task)
    service.ok("POST", f"/v1/placements/{calm['id']}/done", {"runtime": 8})
    assert calm["machine"] == "small" and not Path("woken").exists()
    service.ok("PUT", "/v1/emergencies/gate")
    until(Path("woken").exists)
    assert service.ok("POST", "/v1/placements", task)["machine"] == "big"
    assert service.call("POST", "/v1/placements", task | {"device": "nobody"})[0] == 404


def test_a_machine_that_fails_fast_is_passed_over_and_teaches_nothing(serve, url):
    Path("awake").touch()
    service = serve(
        {
            "machines": [
                {"name": "broken", "url": f"{url}/broken", "speed": 9},
                {"name": "good", "url": url},
            ]
        }
    )
    assert [service.call("GET", "/v1/forward/chat/x")[0] for _ in range(5)] == [500] * 3 + [200] * 2
    logged = pl.read_csv(service.state / "tasks.csv").select("machine", "outcome").rows()
    assert logged == [("broken", "failed")] * 3 + [("good", "finished")] * 2
    assert fogline.compare(service.state / "fleet.toml", "hybrid", seeds=1).placement.count == 2


def test_a_busy_kind_holds_up_no_other_and_a_broken_stream_no_other_stream(serve, url):
    Path("awake").touch()
    service = serve(
        {
            "machines": [
                {"name": name, "url": url, "kinds": name, "slots": n}
                for name, n in (("slow", 1), ("quick", 2))
            ]
        }
    )
    clients = [socket.create_connection(("127.0.0.1", service.port)) for _ in range(40)]
    for client in clients:
        client.sendall(b"GET /v1/forward/slow/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
    until(lambda: service.metric("fogline_tasks_unplaced") == 32)
    with service.open("GET", "/v1/forward/quick/stream") as other:
        with pytest.raises(http.client.IncompleteRead):
            service.open("GET", "/v1/forward/quick/break").read()
        assert other.read(5) == b"first" and tasks_on(service) == {"slow": 8, "quick": 1}
    for client in clients[8:]:
        client.close()
    until(lambda: service.metric("fogline_tasks_unplaced") == 0)
    assert tasks_on(service)["slow"] == 8 and "passed over" not in service.said
    for client in clients[:8]:
        client.close()


def test_a_machine_that_was_awake_before_the_start_is_put_to_sleep(serve, url):
    Path("awake").touch()
    machine = {"url": url, "wake": python("pass"), "sleep": python("os.remove('awake')")}
    serve({"machines": [machine], "placement": {"idle_timeout": 0.1}})
    until(lambda: not Path("awake").exists())
