"""The demo's site, and the cameras and people that keep it busy."""

import asyncio
import io
import socket
import sys
import threading
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any

import aiohttp
import numpy as np

from fogline.live.demo.boxes import Box, serving
from fogline.live.demo.frames import film
from fogline.live.service.parts import Options, Parts
from fogline.live.service.server import Address, serve
from fogline.tables.table import label_key

NOTE = (
    "Real: the service, its policies, the Dask workers, and their search for corners in frames."
    " Emulated: the model servers, the cameras and their alarms, the uplinks (each camera paces itself"
    " to its rate), and the machines' sleep. No network interface is changed."
)
_FUNCTION = "fogline.live.demo.frames:find_corners"
_WAKE = [sys.executable, "-S", "-c", "import time; time.sleep(0.3)"]
_CAMERAS = {
    "gate": "centre",
    "square": "centre",
    "station": "centre",
    "quay": "harbour",
    "crane": "harbour",
}
_MODELS = {"chat": 0.6, "coder": 0.3, "vision": 0.1}  # with their shares of the requests
_BOXES = {"gpu": (0.01, 4), "laptop": (0.025, 2), "board": (0.06, 1)}  # seconds a token, and slots
SCENARIO: dict[str, Any] = {
    "machines": [
        {"name": "town-hall", "always_on": True},
        {"name": "depot", "count": 2, "boot": "0.3 s", "wake": _WAKE},
    ],
    "placement": {"idle_timeout": "6 s", "beta": 0.1},
    "tasks": {"kinds": [{"name": name, "function": _FUNCTION} for name in ("frame", "clip")]},
    "fragments": [
        {"name": "centre", "neighbours": ["harbour"], "threshold": 4},
        {"name": "harbour", "threshold": 4},
    ],
    "devices": [
        *(
            {"name": name, "fragment": at, "priority": 5, "rate": "2 Mbit/s", "extra": "8 Mbit/s"}
            for name, at in _CAMERAS.items()
        ),
        {
            "name": "billboard",
            "count": 2,
            "fragment": "centre",
            "role": "lender",
            "rate": "4 Mbit/s",
        },
        {
            "name": "webcam",
            "fragment": "harbour",
            "role": "lender",
            "priority": 2,
            "rate": "6 Mbit/s",
        },
    ],
    "emergencies": {"max_duration": "2 min", "deadline": "3 s"},
}


def run_demo(port: int) -> None:
    """fogline is told only the model servers' addresses."""
    with ExitStack() as stack:
        listeners = {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in _BOXES
        }
        urls = [
            {"name": x, "url": f"http://127.0.0.1:{at.getsockname()[1]}"}
            for x, at in listeners.items()
        ]
        threading.Thread(target=asyncio.run, args=(_run_boxes(listeners),), daemon=True).start()
        serve(Options(SCENARIO, machines=urls), Address(port=port), _act)


async def _run_boxes(listeners: dict[str, socket.socket]) -> None:
    async with AsyncExitStack() as stack:
        for name, (token, slots) in _BOXES.items():
            box = Box(token, tuple(_MODELS), slots)
            await stack.enter_async_context(serving(box.app(), listeners[name].dup()))
        await asyncio.Future()


async def _act(parts: Parts, url: str) -> None:
    parts.name, parts.note = "demo", NOTE
    print(f"Dashboard: {url}/\n{NOTE}\nCtrl-C stops it, and leaves nothing behind.", flush=True)
    async with aiohttp.ClientSession(url) as http, asyncio.TaskGroup() as group:
        for number, name in enumerate(_CAMERAS):
            group.create_task(_camera(parts, http, name, np.random.default_rng(number)))
        group.create_task(_alarms(http, np.random.default_rng(len(_CAMERAS))))
        rng = np.random.default_rng(len(_CAMERAS) + 1)
        while True:
            group.create_task(
                _chat(http, str(rng.choice(list(_MODELS), p=list(_MODELS.values()))), rng)
            )
            await asyncio.sleep(rng.exponential(1.2))


async def _chat(http: aiohttp.ClientSession, model: str, rng: np.random.Generator) -> None:
    messages = [{"role": "user", "content": f"What is in frame {rng.integers(10**6)}?"}]
    body = {
        "model": model,
        "messages": messages,
        "stream": True,
        "max_tokens": int(rng.integers(20, 80)),
    }
    with suppress(aiohttp.ClientError):
        async with http.post("/v1/chat/completions", json=body) as answer:
            await answer.read()


async def _camera(
    parts: Parts, http: aiohttp.ClientSession, name: str, rng: np.random.Generator
) -> None:
    """It sends a frame now and then, and clip after clip in an emergency."""
    lending, key = parts.lending, label_key(name)
    assert lending is not None
    while True:
        is_urgent = key in lending.roster.open
        content = film(rng, 16 if is_urgent else 2)
        unsent = 8.0 * len(content)
        while unsent > 0:
            await asyncio.sleep(0.05)
            unsent -= 0.05 * lending.rate_of(key)
        path = f"/v1/tasks/{'clip' if is_urgent else 'frame'}"
        with suppress(aiohttp.ClientError):
            async with http.post(path, params={"device": name}, data=io.BytesIO(content)) as answer:
                await answer.read()
        await asyncio.sleep(0 if is_urgent else rng.exponential(0.5))


async def _alarms(http: aiohttp.ClientSession, rng: np.random.Generator) -> None:
    await asyncio.sleep(3)
    while True:
        chosen = rng.choice(list(_CAMERAS), rng.integers(1, 4), replace=False)
        for method, pause in (("PUT", 7), ("DELETE", 9)):
            for name in chosen:
                with suppress(aiohttp.ClientError):
                    async with http.request(method, f"/v1/emergencies/{name}"):
                        await asyncio.sleep(1)
            await asyncio.sleep(pause)
