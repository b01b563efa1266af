"""The service hears an alarm, whatever other clients, holders, disks or files do."""

import os
import resource
import signal
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme
from conftest import require
from helpers import command
from lab import until

import fogline
from fogline.live.state import State

DEVICES = [
    {"name": "sign", "role": "lender", "rate": "8 Mbit/s"},
    {"name": "gate", "rate": "1 Mbit/s", "extra": "4 Mbit/s"},
]
ALARM = "/v1/emergencies/gate"


@pytest.fixture
def crowd():
    """Opens so many connections to a port, each of which sends the same."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with ExitStack() as stack:

        def gather(port, count, content):
            opened = []
            for _ in range(count):
                opened.append(
                    stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
                )
                opened[-1].sendall(content)
            return opened

        yield gather


def is_closed(connection):
    try:
        while connection.recv(4096):
            pass
    except ConnectionResetError:
        pass
    return True


@pytest.fixture
def silent_machine():
    """It passes its health checks, and never answers a task."""
    ended = threading.Event()

    class Machine(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/":
                ended.wait()
            self.send_response(200 if self.path == "/health" else 404)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Machine) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield {"slots": 1, "url": f"http://127.0.0.1:{server.server_port}", "health": "/health"}
        ended.set()
        server.shutdown()


def test_clients_that_send_nothing_or_half_a_request_keep_no_alarm_out(serve, crowd):
    service = serve({"devices": DEVICES}, prefix=(require("prlimit"), "--nofile=1024:1024"))
    half_body = f"PUT {ALARM} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{{".encode()
    last = []
    for content in (b"", b"PUT /v1/emer", half_body):
        last.append(crowd(service.port, 1030, content)[-1])
        assert service.ok("PUT", ALARM)["rate"] == 5_000_000
        assert service.ok("DELETE", ALARM)["rate"] == 1_000_000
    last += [crowd(service.port, 1, content)[0] for content in (b"", b"GET /")]
    assert all(map(is_closed, last))  # which raises if one is left open
    assert service.metric("fogline_state_write_failures_total") == 0
    assert service.stop() == 0 and "Cancel" not in service.said


def test_nor_do_clients_that_never_begin_their_handshake(serve, crowd):
    authority = trustme.CA()
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path("site.pem")
    limit = (require("prlimit"), "--nofile=1024:1024")
    service = serve({"devices": DEVICES}, "--tls-cert", "site.pem", prefix=limit)
    crowd(service.port, 1030, b"")
    context = ssl.create_default_context()
    authority.configure_trust(context)
    secure = service.via(
        lambda address: context.wrap_socket(
            socket.create_connection(address, 30), server_hostname="localhost"
        )
    )
    assert secure.ok("PUT", ALARM)["emergency"]


def test_waiting_tasks_leave_room_for_an_alarm_and_its_task(serve, crowd, silent_machine):
    scenario = {"machines": [silent_machine], "devices": DEVICES, "serve": {"max_placements": 1}}
    service = serve(scenario, prefix=(require("prlimit"), "--nofile=1024:1024"))
    task = "GET /v1/forward/a/ HTTP/1.1\r\nHost: localhost\r\n{}\r\n"
    crowd(service.port, 1030, task.format("").encode())
    service.ok("POST", "/v1/placements", {})
    assert service.call("GET", "/v1/forward/a/", Fogline_Device="gate")[0] == 429
    assert service.call("POST", "/v1/placements", {"device": "gate"})[0] == 429
    service.ok("PUT", ALARM)
    service.ok("POST", "/v1/placements", {"device": "gate"})
    waiting = service.metric("fogline_tasks_unplaced") + service.metric("fogline_placements_total")
    crowd(service.port, 1, task.format("Fogline-Device: gate\r\n").encode())
    until(
        lambda: (
            service.metric("fogline_tasks_unplaced") + service.metric("fogline_placements_total")
            == waiting + 1
        )
    )
    service.process.terminate()
    time.sleep(0.5)
    service.stop()


def test_stopping_with_stuck_requests_says_so_in_one_line(serve, crowd, silent_machine):
    hurried = (
        "import fogline.cli, fogline.live.service.server as s, sys; s.GRACE = 1;"
        " del sys.argv[1:4]; fogline.cli.main()"
    )
    service = serve({"machines": [silent_machine]}, prefix=(sys.executable, "-c", hurried))
    before = service.said
    crowd(service.port, 200, b"GET /v1/forward/a/ HTTP/1.1\r\nHost: localhost\r\n\r\n")
    until(lambda: service.metric("fogline_tasks_unplaced") == 192)
    assert service.stop() == 0
    assert len(service.said.removeprefix(before).splitlines()) == 1


def test_a_holder_past_its_time_is_told_and_logged_and_keeps_no_other_out(serve):
    service = serve({"devices": DEVICES, "emergencies": {"max_duration": 2}})
    for number in range(16):
        service.ok("PUT", f"{ALARM}?holder=drill-{number}")
    status, answer = until(
        lambda: (got := service.call("PUT", f"{ALARM}?holder=drill-15"))[0] != 200 and got
    )
    assert status == 409 and "max_duration" in answer["detail"]
    assert '"drill-15" of "gate" still says on' in service.said
    assert service.ok("PUT", f"{ALARM}?holder=real")["holders"] == ["real"]


@pytest.mark.parametrize("name", ["fleet.toml", "fragment.toml"])
def test_a_state_folder_never_replaces_a_scenario(name):
    Path("own").mkdir()
    for path in (Path("own", name), Path("site.toml")):
        path.write_text("[[machines]]")
    for scenario, cause in (
        (f"own/{name}", "an input of this run"),
        ("site.toml", "not from fogline"),
    ):
        done = command("serve", scenario, "--state", "own", "--port", 0)
        assert done.returncode == 2 and cause in done.stderr
        with pytest.raises(fogline.InputError, match=cause):
            fogline.Executor(scenario, state="own")
    assert [path.read_text() for path in Path("own").iterdir()] == ["[[machines]]"]


def test_any_damaged_byte_is_harmless_or_named_and_the_file_is_kept():
    kept = {"gate": {"began": 1234.5, "extra": 4_000_000}, "door": {"began": None}}
    with closing(State("state")) as state:
        for key, value in kept.items():
            state.put("episodes", key, value)
    path, refused = Path("state/state.sqlite"), 0
    whole = path.read_bytes()
    for at in (n for n, byte in enumerate(whole) if byte or n < 120):
        damaged = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        path.write_bytes(damaged)
        try:
            with closing(State("state")) as state:
                assert state.all("episodes") == kept, at
        except fogline.InputError as error:
            assert "away" in str(error) and path.read_bytes() == damaged, at
            refused += 1
    assert refused > 100


def test_so_is_damage_to_state_that_has_no_checksums():
    Path("state").mkdir()
    with closing(sqlite3.connect("state/state.sqlite")) as old:
        old.executescript(
            "CREATE TABLE kept (shelf, key, value, PRIMARY KEY (shelf, key)) WITHOUT ROWID;"
            """INSERT INTO kept VALUES ('episodes', 'junction-1', '{"begen": 5}');"""
            "PRAGMA user_version = 1"
        )
    done = command("serve", "--state", "state", "--port", 0)
    assert done.returncode == 2 and "is damaged" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("has_run", [True, False])
def test_it_starts_on_a_full_disk_and_warns(lab, has_run):
    """In a mount namespace of its own. The first process is killed with an emergency open."""
    Path("small").mkdir()
    Path("site.toml").write_text('[[devices]]\nname = "gate"\nrate = "1 Mbit/s"\n[[machines]]')
    start = '"$0" -m fogline serve site.toml --state small/state & '
    call = "curl -s --retry 60 --retry-delay 1 --retry-connrefused localhost:8470"
    script = (
        "mount -t tmpfs -o size=256k none small; "
        + f"{start}{call}{ALARM} -X PUT >/dev/null; kill -9 $!; wait; " * has_run
        + f"cat /dev/zero >small/filler; {start}{call}/v1/devices; {call}{ALARM}?holder=a -X PUT; "
        + "rm small/filler; "
        + f"{call}{ALARM}?holder=b -X PUT; kill $!; wait; echo; "
        + f"{start}{call}/v1/devices; kill $!; wait"
    )
    require("curl")
    words = ("unshare", "-m", "sh", "-c", script, sys.executable)
    process = lab.start("hub", *words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        printed, complaint = process.communicate(timeout=150)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    before, after = printed.splitlines()
    assert before.startswith(f'{{"gate":{{"rate":1000000,"emergency":{str(has_run).lower()}')
    assert "a write failed" in complaint and "Traceback" not in complaint
    assert '"a","b"]' in after
