"""Real processes for tests and benchmarks: the service, and a broker."""

import copy
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import tomli_w
from lab import PATH, until

TOKEN = "a-token-that-is-long-enough"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_loopback(*words, env=None, **options):
    line = list(map(str, words))
    return subprocess.Popen(line, env=os.environ | (env or {}), start_new_session=True, **options)


class Service:
    def __init__(
        self,
        scenario,
        *words,
        name="site",
        port=0,
        token=None,
        lab=None,
        host="hub",
        prefix=(),
        env=None,
    ):
        folder, start = (lab.folder, partial(lab.start, host)) if lab else (".", on_loopback)
        self._connect = partial(lab.connect, host) if lab else socket.create_connection
        self.file, self.state = (
            Path(folder, f"{name}.toml").absolute(),
            Path(folder, f"{name}-state").absolute(),
        )
        self.token, self._said = token, self.file.with_suffix(".log")
        line = ["demo"]
        if isinstance(scenario, list):  # of addresses
            line = ["serve", "--state", self.state, *(f"--machine={each}" for each in scenario)]
        elif scenario is not None:
            self.write(scenario)
            line = ["serve", self.file, "--state", self.state]
        with self._said.open("wb") as said:
            self.process = start(
                *(*prefix, sys.executable, "-m", "fogline", *line, "--port", port, *words),
                env={"FOGLINE_TOKEN": token or ""} | (env or {}),
                stdout=said,
                stderr=said,
            )

    @property
    def said(self):
        return self._said.read_text()

    def write(self, scenario):
        self.file.write_text(tomli_w.dumps(scenario))

    def wait(self):
        until(
            lambda: re.search("Serving|Dashboard", self.said) or self.process.poll() is not None,
            180,
        )
        if found := re.search(r"(?:Serving .* at|Dashboard:) (https?://[^/ ]+:(\d+))", self.said):
            self.url, self.port = found[1], int(found[2])
        return self

    def via(self, connect):
        """The same service, as another host calls it."""
        other = copy.copy(self)
        other._connect = connect
        return other

    def open(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.sock = self._connect(("127.0.0.1", self.port))
        given = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        given |= {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(
            method, path, json.dumps(body) if isinstance(body, dict) else body, given
        )
        return connection.getresponse()

    def call(self, method, path, body=None, **headers):
        """The status, and the answer as JSON if it is that."""
        with self.open(method, path, body, **headers) as answer:
            content = answer.read()
        is_json = "json" in answer.headers.get("content-type", "")
        return answer.status, json.loads(content) if is_json else content

    def ok(self, method, path, body=None, **headers):
        status, answer = self.call(method, path, body, **headers)
        assert status < 300, answer
        return answer

    def rates(self):
        return {name: each["rate"] for name, each in self.ok("GET", "/v1/devices").items()}

    def metric(self, name):
        return float(
            re.search(rf"^{re.escape(name)} (.*)", self.ok("GET", "/metrics").decode(), re.M)[1]
        )

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(40)

    def close(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            try:
                self.stop()
            finally:
                self.process.kill()
        assert "Traceback" not in self.said, self.said


class Mosquitto:
    def __init__(self, port=None, host="127.0.0.1", more="allow_anonymous true", start=on_loopback):
        self.port, self._start = port or free_port(), start
        self._folder = tempfile.TemporaryDirectory()
        self._settings = Path(self._folder.name, "mosquitto.conf")
        # It stays whoever starts it, and so can read the tests' files.
        self._settings.write_text(
            f"user root\nset_tcp_nodelay true\nlistener {self.port} {host}\n{more}\n"
        )
        self.restart()

    def restart(self):
        said = self._settings.with_suffix(".log")
        with said.open("wb") as file:
            self.process = self._start(
                shutil.which("mosquitto", path=PATH), "-c", self._settings, stderr=file
            )
        until(lambda: " running" in said.read_text() or self.process.poll())
        assert self.process.poll() is None, said.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Listener:
    """A client of a broker that remembers the latest message on each topic."""

    def __init__(self, port, host="127.0.0.1", prepare=lambda client: None, connect=None):
        from paho.mqtt import client as paho

        self.latest, self._client = {}, paho.Client(paho.CallbackAPIVersion.VERSION2)
        prepare(self._client)
        self._client.on_message = lambda _, __, got: self.latest.update(
            {got.topic: got.payload.decode()}
        )
        if connect:
            self._client._create_socket_connection = lambda: connect((host, port))
        self._client.connect(host, port)
        self._client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._client.subscribe("fogline/#")
        self._client.loop_start()

    def send(self, topic, payload, retain=False, waits=True):
        sending = self._client.publish(topic, payload, qos=1, retain=retain)
        if waits:
            sending.wait_for_publish(10)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()
