"""`fogline serve` in front of made-up model servers: races, faults, and every day's chores."""

import asyncio
import http.client
import json
import signal
import socket
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
import tomli_w
from aiohttp import web
from lab import until
from services import TOKEN, free_port

import fogline

QUICK_CHECKS = ("--set", "serve.health_timeout=0.5")


def asking(model="a", tokens=3, **more):
    return {
        "model": model,
        "messages": [{"role": "user", "content": "hi"}],
        "max_tokens": tokens,
    } | more


def chat(service, *about, headers=None, **more):
    """The status, and the machine that answered."""
    with service.open(
        "POST", "/v1/chat/completions", asking(*about, **more), **headers or {}
    ) as answer:
        answer.read()
    return answer.status, answer.headers["fogline-machine"]


def states(service):
    return {name: each["state"] for name, each in service.ok("GET", "/v1/machines").items()}


def tasks_on(service):
    return sum(each["tasks"] for each in service.ok("GET", "/v1/machines").values())


def unequal(serve, mock, *words):
    """Two that are known, of which "quick" is preferred."""
    quick, slow = mock(0.001), mock(0.03)
    service = serve([f"quick={quick.url}", f"slow={slow.url}"], *words)
    assert [chat(service, "a", 10)[1] for _ in range(6)][-1] == "quick"
    return service, quick, slow


def sent_and_left_open(service, body):
    connection = http.client.HTTPConnection("127.0.0.1", service.port)
    connection.request("POST", "/v1/chat/completions", json.dumps(body))
    return connection


def test_a_scenario_of_addresses_sends_each_request_as_it_is_to_a_machine_with_its_model(
    serve, mock
):
    first, second = mock(models=("a",)), mock(models=("hf.co/acme/vision:q4",))
    service = serve({"machines": [{"url": first.url}, {"url": second.url}]})
    body = b'{"model":  "hf.co/acme/vision:q4", "prompt": "x", "odd": 1e3, "stream": false}'
    assert service.ok("POST", "/api/generate", body, Authorization="Bearer mine", Cookie="a=b")[
        "done"
    ]
    (headers,) = (headers for _, _, headers, sent in second.seen if sent == body)
    assert not {"Authorization", "Cookie"} & set(map(str.title, headers)) and not first.prompts
    assert chat(service, "A:latest")[1] == first.url.removeprefix("http://")
    assert len(service.ok("GET", "/v1/models")["data"]) == 2
    for path, body, status in (
        ("/api/chat", b"{", 400),
        ("/api/chat", b"[" * 100_000, 400),
        ("/v1/completions", {"prompt": "x"}, 400),
        ("/api/chat", asking("c"), 404),
        ("/v1/images/generations", {}, 404),
        ("/api/blobs/sha256:1", b"", 403),
    ):
        got, answer = service.call("POST", path, body)
        message = answer["error"] if path.startswith("/api") else answer["error"]["message"]
        assert got == status and isinstance(message, str)
    second.box.models += ("c",)  # as when somebody pulls it there
    until(lambda: chat(service, "c")[0] == 200, 5)


@pytest.mark.parametrize("fault", ["frozen", 503, "errs", "gone"])
def test_no_client_sees_a_machine_fail(serve, mock, fault):
    service, quick, _ = unequal(serve, mock, *QUICK_CHECKS)
    if fault == "gone":
        quick.close()
    quick.fault = (
        (lambda request: 500 if request.method == "POST" else None) if fault == "errs" else fault
    )
    assert [chat(service) for _ in range(10)] == [(200, "slow")] * 10
    assert len(quick.prompts) <= 7 and "Warning: quick " in service.said
    if fault in ("frozen", 503):
        until(lambda: states(service)["quick"] == "down")
        quick.fault = None
        until(lambda: "quick answers again" in service.said)
        assert chat(service, "a", 10) == (200, "quick")


def test_a_request_that_no_machine_can_run_gets_their_error_and_harms_none(serve, mock):
    service, *boxes = unequal(serve, mock)
    for box in boxes:
        box.fault = lambda request: 500 if request.headers.get("x-bad") else None
    assert chat(service, headers={"x-bad": "1"})[0] == 500
    assert chat(service, "a", 10) == (200, "quick") and set(states(service).values()) == {"awake"}
    assert pl.read_csv(service.state / "tasks.csv").select("outcome", "tries").row(6) == (
        "failed",
        2,
    )


@pytest.mark.parametrize("fault", ["frozen", "gone"])
def test_the_only_machine_is_down(serve, mock, fault):
    service = serve([(box := mock()).url], *QUICK_CHECKS, "--set", "serve.patience=1 h")
    assert chat(service)[0] == 200
    box.close() if fault == "gone" else setattr(box, "fault", fault)
    assert chat(service)[0] == service.call("POST", "/v1/forward/any/x", b"x")[0] == 503
    assert pl.read_csv(service.state / "tasks.csv")["outcome"].to_list() == [
        "finished",
        "lost",
        "lost",
    ]


def test_a_slow_load_and_a_long_prompt_are_no_failure(serve, mock):
    box, spare = mock(load=2.0, character=1.0), mock(models=("b",))
    box.fault = lambda request: (
        asyncio.sleep(3) if request.path == "/api/ps" and box.prompts else None
    )
    service = serve([box.url, spare.url], *QUICK_CHECKS)
    assert chat(service)[0] == 200 and len(box.prompts) == 1 and "Warning" not in service.said


def test_a_stream_that_has_begun_is_never_sent_again_and_does_not_pass_for_whole(serve, mock):
    service, quick, slow = unequal(serve, mock, *QUICK_CHECKS, "--set", "serve.patience=1")

    async def freeze_midway(request):
        await (answer := web.StreamResponse()).prepare(request)
        await answer.write(b"data: {}\n\n")
        quick.fault = "frozen"
        await asyncio.sleep(60)

    quick.fault, before = (
        lambda r: freeze_midway(r) if r.method == "POST" else None,
        len(slow.prompts),
    )
    with pytest.raises(http.client.IncompleteRead):
        chat(service, "a", 10, stream=True)
    assert len(slow.prompts) == before


def test_lists_are_at_once_and_a_client_that_hangs_up_frees_its_slot(serve, mock):
    box = mock(0.01)
    service = serve([f"box={box.url}"], "--set", "machines.box.slots=1")
    clients = [sent_and_left_open(service, asking("a", 60_000, stream=n < 1)) for n in range(3)]
    until(lambda: tasks_on(service) == 3 and service.ok("GET", "/api/ps")["models"])
    assert (
        len(service.ok("GET", "/api/tags")["models"])
        == len(service.ok("GET", "/v1/forward/x/api/tags")["models"])
        == 2
    )
    with ThreadPoolExecutor() as pool:
        urgent = pool.submit(chat, service, "a", 2, headers={"Fogline-Urgent": "true"})
        until(lambda: tasks_on(service) == 4)
        clients[0].close()
        assert urgent.result() == (200, "box")
    assert [each["max_tokens"] for each in box.prompts[:2]] == [60_000, 2]
    for client in clients:
        client.close()
    until(lambda: not tasks_on(service) and pl.read_csv(service.state / "tasks.csv").height == 4)
    assert sorted(pl.read_csv(service.state / "tasks.csv")["outcome"]) == ["dropped"] * 3 + [
        "finished"
    ]


def sleeper(box):
    """Its commands make and remove a file, without which it is as if frozen."""

    async def unless_asleep(_):
        while not Path("awake").exists():
            await asyncio.sleep(0.02)

    box.fault = unless_asleep
    wake, sleep = (["sh", "-c", words] for words in ("echo >>woken; touch awake", "rm awake"))
    return {"name": "big", "url": box.url, "wake": wake, "sleep": sleep}


def test_a_sleeping_machine_is_woken_to_be_known_and_then_listed_without_waking(serve, mock):
    scenario = {"machines": [sleeper(box := mock())], "placement": {"idle_timeout": 1}}
    service = serve(scenario, *QUICK_CHECKS)
    assert service.ok("GET", "/api/tags") == {"models": []} and not Path("woken").exists()
    assert chat(service) == (200, "big")
    until(lambda: "big is put to sleep" in service.said)
    assert service.said.count("big is woken") == 1 and service.stop() == 0
    service = serve(scenario, *QUICK_CHECKS)
    asked = len(box.seen)
    assert len(service.ok("GET", "/api/tags")["models"]) == 2 and service.ok("GET", "/api/ps") == {
        "models": []
    }
    assert service.ok("POST", "/api/show", {"model": "a"}) == {"model_info": {}}
    assert (len(box.seen), Path("woken").read_text(), states(service)) == (
        asked,
        "\n",
        {"big": "asleep"},
    )
    fleet = tomllib.loads(service.ok("GET", "/v1/fleet.toml").decode())
    assert (
        fleet["placement"] == {"beta": 0, "idle_timeout": 1} and fleet["machines"][0]["boot"] < 30
    )


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/forward/chat/v1/chat/completions"])
def test_a_machine_that_suspends_itself_just_after_an_answer_is_woken(serve, mock, path):
    Path("awake").touch()
    service = serve(
        {"machines": [sleeper(mock())], "placement": {"idle_timeout": 600}}, *QUICK_CHECKS
    )
    service.ok("POST", path, asking())
    Path("awake").unlink()
    assert service.ok("POST", path, asking())["choices"] and Path("woken").exists()


def test_each_machine_has_its_own_key_and_a_client_manages_nothing(serve, mock):
    boxes = {key: mock(models=(key,)) for key in "abc"}
    for key, box in boxes.items():
        box.fault = lambda r, key=key: (
            None if r.headers.get("Authorization") == f"Bearer key-{key}" else 401
        )
    Path("b.key").write_text("key-b\n")
    machines = [{"name": f"box {key}", "url": box.url} for key, box in boxes.items()]
    machines[1]["key_file"] = "b.key"
    env = {"FOGLINE_KEY_BOX_A": "key-a", "FOGLINE_CLIENT_TOKEN": "for-clients"}
    service, client = (
        serve({"machines": machines}, token=TOKEN, env=env),
        {"Authorization": "Bearer for-clients"},
    )
    assert [chat(service, key, headers=client)[0] for key in "abc"] == [200, 200, 404]
    assert "box c is given no model: it wants a key. Set FOGLINE_KEY_BOX_C" in service.said
    for call in (
        "GET /v1/machines",
        "POST /v1/reload",
        "GET /metrics",
        "DELETE /v1/forward/a/api/delete",
        "PUT /v1/machines/box%20a/drain",
    ):
        assert service.call(*call.split(), **client)[0] == 403
    assert serve({"machines": machines}, name="other", env=env).process.wait() == 2


def test_machines_are_added_drained_and_removed_without_a_restart(serve, mock):
    first, second, third = mock(0.01), mock(), mock(models=("c",))
    scenario = {"machines": [{"name": "first", "url": first.url, "slots": 1}]}
    service = serve(scenario, token=TOKEN)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(chat, service, "a", 200, stream=True)
        until(lambda: first.prompts)
        service.write({"machines": [{"name": "second", "url": second.url}]})
        service.process.send_signal(signal.SIGHUP)
        until(lambda: "models" in service.ok("GET", "/v1/machines").get("second", ()))
        assert chat(service) == (200, "second") and running.result() == (200, "first")
    until(lambda: list(states(service)) == ["second"])

    assert service.call("POST", "/v1/machines", {"url": third.url, "name": "Second"})[0] == 422
    assert service.call("POST", "/v1/machines", {"url": third.url, "wake": ["true"]})[0] == 422
    service.ok("POST", "/v1/machines", {"url": third.url, "name": "third"})
    assert chat(service, "c") == (200, "third")
    assert (
        service.ok("PUT", "/v1/machines/third/drain")["state"] == "drained" and service.stop() == 0
    )

    service = serve({"machines": [{"name": "second", "url": second.url}]}, token=TOKEN)
    assert (
        states(service) == {"second": "awake", "third": "drained"} and chat(service, "c")[0] == 503
    )
    service.ok("DELETE", "/v1/machines/third/drain")
    assert chat(service, "c") == (200, "third")
    service.ok("DELETE", "/v1/machines/third")
    until(lambda: chat(service, "c")[0] == 404 and list(states(service)) == ["second"])
    assert service.call("DELETE", "/v1/machines/second")[0] == 422 and service.stop() == 0
    assert fogline.compare(service.state / "fleet.toml", "adaptive", seeds=1).placement.count == 2
    assert (
        serve([first.url], name="open").call("POST", "/v1/machines", {"url": third.url})[0] == 403
    )


def test_the_log_keeps_within_its_cap(serve, mock):
    service = serve([mock(0.0).url], "--set", "serve.max_log=10 kB")
    for _ in range(200):
        chat(service)
    log = pl.read_csv(path := service.state / "tasks.csv")
    assert (
        4_000 < path.stat().st_size <= 10_000
        and log["arrival"].is_sorted()
        and not log["runtime"].has_nulls()
    )


def test_check_tries_all_that_a_scenario_names_and_wakes_nothing(mock, broker):
    def check(scenario):
        Path("site.toml").write_text(tomli_w.dumps(scenario))
        done = subprocess.run(
            [sys.executable, "-m", "fogline", "check", "site.toml"], capture_output=True, text=True
        )
        return done.returncode, [line for line in done.stdout.splitlines() if "FAULT" in line], done

    good, locked, nowhere = mock(), mock(), f"127.0.0.1:{free_port()}"
    asleep = {"name": "asleep", "url": f"http://{nowhere}", "wake": ["touch", "woken"]}
    devices = [{"name": "gate", "rate": "1 Mbit/s"}]
    scenario = {
        "machines": [{"url": good.url}, asleep],
        "devices": devices,
        "mqtt": {"host": "127.0.0.1", "port": broker().port},
    }
    status, faults, done = check(scenario)
    assert (
        (status, faults) == (0, [])
        and 'has "a:latest"' in done.stdout
        and "The broker" in done.stdout
    )

    locked.fault = 401
    Path("bad.csv").write_text("arrival,runtime\n1,soon")
    status, faults, _ = check(
        {
            "machines": [
                {"url": locked.url},
                {"url": f"http://{nowhere}"},
                asleep | {"sleep": ["no-such-program"]},
            ],
            "tasks": {"file": "bad.csv"},
            "devices": devices,
            "fragments": [{"name": "site", "interface": "no-such-link"}],
            "mqtt": {"host": "127.0.0.1", "port": free_port()},
            "serve": {"scheduler": f"tcp://{nowhere}"},
        }
    )
    words = [
        "line 2",
        "no-such-program",
        "no-such-link",
        "wants a key",
        "is down",
        "scheduler",
        "broker",
    ]
    assert status == 1 and len(faults) == len(words) and all(map(str.__contains__, faults, words))
    assert not Path("woken").exists() and not Path("fogline-state").exists()
    assert check({"machines": [{"url": "nowhere"}]})[0] == 2


def test_the_proxy_is_a_gateway_as_rfc_9110_has_it(serve, mock):
    async def oddly(request):
        if request.path == "/base/cut":
            request.transport.abort()
        elif request.path == "/base/same":
            return web.Response(status=304, headers={"Content-Length": "12"})
        elif request.path == "/base/moved":
            return web.Response(status=302, headers={"Location": request.query["to"]})
        return web.Response(body=dict(request.raw_headers).get(b"x-name", b""))

    (box := mock()).fault = oddly
    service = serve(
        {"machines": [{"url": f"{box.url}/base", "kinds": ["k", "hf.co/acme/vision:q4"]}]}
    )
    for kind in ("hf.co/acme/vision:q4", "hf.co%2Facme%2Fvision:q4"):
        for name in ("é".encode(), "é".encode("latin-1")):
            assert service.ok("OPTIONS", f"/v1/forward/{kind}/x/y", X_Name=name) == name
        method, path, headers, _ = [each for each in box.seen if each[0] != "GET"][-1]
        assert (method, path, headers["via"]) == ("OPTIONS", "/base/x/y", "1.1 fogline")
    assert service.call("OPTIONS", "/v1/forward/k/x", Max_Forwards="0")[0] == 204
    for given, location in (
        (f"{box.url}/base/there", "/v1/forward/k/there"),
        ("/base/there", "/v1/forward/k/there"),
        ("https://example.org/", "https://example.org/"),
    ):
        answer = service.open("GET", f"/v1/forward/k/moved?to={given}")
        assert (answer.headers["location"], answer.headers["via"]) == (location, "1.1 fogline")
    assert service.call("GET", "/v1/forward/k/same")[0] == 304
    for method in ("PUT", "DELETE"):
        service.ok("GET", "/v1/forward/k/x")  # so that there is a kept connection
        assert service.call(method, "/v1/forward/k/cut", b"body")[0] == 502
        assert [each[0] for each in box.seen].count(method) == 1
    assert "Error" not in service.said


def test_a_server_with_one_thread_is_not_taken_for_frozen(serve):
    def answer_in_turn():
        while True:
            with listener.accept()[0] as connection:
                if (request := connection.recv(9999)).startswith(b"POST"):
                    time.sleep(1.5)
                if request:
                    connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nok")
                if b"stop" in request:
                    return

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(answer_in_turn)
        service = serve(
            {"machines": [{"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}]}, *QUICK_CHECKS
        )
        statuses = list(pool.map(lambda _: service.call("POST", "/v1/forward/k/x")[0], range(3)))
        service.call("GET", "/v1/forward/k/stop")
    assert statuses == [200] * 3
