"""fogline in front of three unequal model servers, against HAProxy, LiteLLM and pinning by hand.

    model_servers.py [--litellm PROGRAM] [--trace FILE] [PART ...]

The parts are race, one, and overhead. It needs haproxy. LiteLLM's proxy is raced if its program is named,
and a trace with Azure's columns for LLM inference adds a race on its arrivals and token counts.
The servers only wait, so many races run side by side, each with servers of its own that start empty.
"""

import argparse
import asyncio
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, chdir, closing, suppress
from itertools import permutations
from pathlib import Path

import aiohttp
import numpy as np
import polars as pl
from common import print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from lab import PATH
from services import Service, free_port

import fogline
from fogline.live.demo.boxes import Box, serving

BOXES = [(0.012, 4), (0.024, 2), (0.06, 2)]  # seconds a token, and slots. Each holds one model
SHARES = {"chat": 0.6, "coder": 0.3, "vision": 0.1}
SECONDS, SEEDS = 300, (31, 32, 33)
CHAT, KEY = "/v1/chat/completions", f"sk-{secrets.token_hex(32)}"  # LiteLLM must have one


def generated(rate, seed, shares=SHARES, seconds=SECONDS):
    """Requests, each as its time, model, prompt's characters and tokens."""
    rng, count = np.random.default_rng(seed), round(rate * seconds)
    models = rng.choice(list(shares), count, p=list(shares.values())).tolist()
    sizes, tokens = (
        rng.lognormal(np.log(mean) - 0.18, 0.6, count).astype(int) + 1 for mean in (400, 50)
    )
    return list(
        zip(
            rng.exponential(1 / rate, count).cumsum(),
            models,
            sizes.tolist(),
            tokens.tolist(),
            strict=True,
        )
    )


def traced(file):
    """At half its speed. Its answers are over four times as long, so its servers are five times as quick."""
    rows = pl.read_csv(file, try_parse_dates=True)
    times = (rows["TIMESTAMP"] - rows["TIMESTAMP"][0]).dt.total_microseconds().to_numpy() / 1e6
    models = np.random.default_rng(SEEDS[0]).choice(
        list(SHARES), len(times), p=list(SHARES.values())
    )
    every = zip(
        times * 2, models.tolist(), rows["ContextTokens"] * 4, rows["GeneratedTokens"], strict=True
    )
    return [each for each in every if each[0] < SECONDS]


def haproxy(urls, models, pins=None):
    """Least connections, with weights and `maxconn`, in a backend for each model or one for all."""
    lines = [
        "defaults",
        "mode http",
        *(f"timeout {x} 1h" for x in ("client", "server", "queue", "connect")),
    ]
    lines += [
        "frontend all",
        f"bind 127.0.0.1:{(port := free_port())}",
        "option http-buffer-request",
    ]
    if pins:
        lines += [
            f"use_backend {x} if {{ req.body,json_query('$.model') -m str {x} }}" for x in models
        ]
    lines += ["default_backend any"]
    for name in ("any", *(models if pins else ())):
        lines += [f"backend {name}", "balance leastconn"]
        for n, (url, (token, slots)) in enumerate(urls.items()):
            if name == "any" or pins[n] == name:
                weight = round(0.6 * slots / token)
                lines += [
                    f"server s{n} {url.removeprefix('http://')} weight {min(weight, 256)} maxconn {slots} check"
                ]
    (file := Path(f"haproxy-{port}.cfg")).write_text(
        "\n".join(["global", "nbthread 1", "tune.bufsize 131072", *lines, ""])
    )
    return port, [shutil.which("haproxy", path=PATH), "-f", file]


def litellm(program, urls, models, strategy):
    """Each deployment has its weight. A `max_parallel_requests` would refuse requests, not queue them."""
    entries = [
        {
            "model_name": model,
            "litellm_params": {
                "model": f"openai/{model}",
                "api_base": f"{url}/v1",
                "api_key": "none",
                "weight": round(slots / token),
            },
        }
        for model in models
        for url, (token, slots) in urls.items()
    ]
    settings = {
        "model_list": entries,
        "router_settings": {"routing_strategy": strategy, "timeout": 3600},
    }
    (file := Path(f"litellm-{(port := free_port())}.yaml")).write_text(json.dumps(settings))
    return port, [program, "--config", file, "--host", "127.0.0.1", "--port", port]


class Race:
    """One contender with its own servers, which the seed shuffles."""

    def __init__(self, contender, requests, seed, scale=1.0):
        self.contender, self.requests, self.seed, self.scale = contender, requests, seed, scale

    async def start(self, stack):
        models, urls = sorted({each[1] for each in self.requests}), {}
        order = np.random.default_rng(self.seed).permutation(len(BOXES))
        for token, slots in (BOXES[n] for n in order):
            listener = socket.create_server(("127.0.0.1", 0))
            box = Box(token * self.scale, tuple(models), slots, character=token * self.scale / 200)
            await stack.enter_async_context(serving(box.app(), listener))
            urls[f"http://127.0.0.1:{listener.getsockname()[1]}"] = token, slots
        name, *how = self.contender
        if name == "fogline":
            machines = [{"url": url, "slots": slots} for url, (_, slots) in urls.items()]
            self.service = stack.enter_context(
                closing(Service({"machines": machines}, name=f"site-{id(self)}"))
            )
            self.port = (await asyncio.to_thread(self.service.wait)).port
            return
        if name == "LiteLLM":
            self.port, line = litellm(how[1], urls, models, how[0])
        else:
            self.port, line = haproxy(urls, models, how and [how[0][n] for n in order])
        quiet, env = (
            subprocess.DEVNULL,
            os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": KEY},
        )
        process = subprocess.Popen(list(map(str, line)), stdout=quiet, stderr=quiet, env=env)
        stack.callback(lambda: (process.kill(), process.wait()))
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            await asyncio.sleep(0.2)
        sys.exit(f"{name} did not start.")

    async def play(self, http, began):
        """A request with no answer a minute after the last was sent counts for the time until then."""
        end = began + self.requests[-1][0] + 60

        async def ask(number, at, model, size, tokens):
            await asyncio.sleep(began + at - time.monotonic())
            messages = [{"role": "user", "content": f"{number} ".ljust(size, "x")}]
            body = {
                "model": model,
                "messages": messages,
                "max_tokens": tokens,
                "stream": self.seed % 2 == 1,
            }
            with suppress(TimeoutError):
                async with (
                    asyncio.timeout(end - time.monotonic()),
                    http.post(f"http://127.0.0.1:{self.port}{CHAT}", json=body) as answer,
                ):
                    content = await answer.read()
                    assert answer.status == 200, (self.contender, content)
            return time.monotonic() - began - at

        delays = await asyncio.gather(*(ask(n, *each) for n, each in enumerate(self.requests)))
        self.mean, self.p95 = np.mean(delays), np.percentile(delays, 95)

    def replayed(self):
        return fogline.compare(self.service.state / "fleet.toml", "adaptive", seeds=1).summary[
            "mean_delay"
        ][0]


async def run(races):
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with (
        AsyncExitStack() as stack,
        aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(),
            headers={"Authorization": f"Bearer {KEY}"},
        ) as http,
    ):
        for at in range(0, len(races), 2):
            await asyncio.gather(*(race.start(stack) for race in races[at : at + 2]))
        began = time.monotonic() + 1
        await asyncio.gather(*(race.play(http, began) for race in races))


def race(given, has_three):
    cases = {"one model, 4 a second": [(generated(4, s, {"chat": 1.0}), s) for s in SEEDS]}
    if has_three:
        cases = {
            f"three models, {rate} a second": [(generated(rate, s), s) for s in SEEDS]
            for rate in (0.7, 2.5)
        }
        cases |= (
            {"three models, the trace": [(traced(given.trace), SEEDS[0], 0.2)]}
            if given.trace
            else {}
        )
    rivals = [("HAProxy",)]
    rivals += [
        ("LiteLLM", how, given.litellm) for how in ("simple-shuffle", "least-busy") if given.litellm
    ]
    # The most popular model on the slowest server cannot be the best pinning.
    pins = [("pinned", each) for each in permutations(SHARES) if each[-1] != "chat"] * has_three
    races = {
        (case, who): [Race(who, *each) for each in runs]
        for case, runs in cases.items()
        for who in [("fogline",), *rivals, *pins]
    }
    asyncio.run(run([each for runs in races.values() for each in runs]))
    rows = []
    for (case, who), runs in races.items():
        figures = [
            f"{np.mean([getattr(each, name) for each in runs]):.2f}" for name in ("mean", "p95")
        ]
        replay = [f"{each.replayed() / each.mean:.2f}" for each in runs if who == ("fogline",)]
        by_seed = " ".join(f"{each.mean:.2f}" for each in runs)
        rows.append([case, " ".join(map(str, who[:2])), *figures, by_seed, " ".join(replay)])
    print_table(
        "Delay in seconds", ["", "", "mean", "p95", "each seed's mean", "replay ÷ live"], rows
    )


async def overhead():
    """What fogline adds to a request that takes no time, and its memory under 500 streams."""
    listener = socket.create_server(("127.0.0.1", 0))
    direct, box = (
        f"http://127.0.0.1:{listener.getsockname()[1]}",
        Box(0.0, ("chat",), 500, load=0.0),
    )
    async with (
        serving(box.app(), listener),
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
    ):

        async def ask(url, tokens, is_streamed):
            messages = [{"role": "user", "content": "x" * 2000}]
            body = {
                "model": "chat",
                "messages": messages,
                "max_tokens": tokens,
                "stream": is_streamed,
            }
            began = time.perf_counter()
            async with http.post(url + CHAT, json=body) as answer:
                async for _ in answer.content.iter_any():
                    pass
            assert answer.status == 200
            return time.perf_counter() - began

        with closing(Service({"machines": [{"url": direct, "slots": 500}]})) as service:
            await asyncio.to_thread(service.wait)
            rows, status = [], Path(f"/proc/{service.process.pid}/status")
            for is_streamed in (False, True):
                times = [
                    [await ask(url, 5, is_streamed) for url in (direct, service.url)]
                    for _ in range(2000)
                ]
                added = np.diff(np.percentile(times, [50, 99], axis=0))[:, 0] * 1e3
                rows.append(
                    [
                        f"ms added, {'streamed' if is_streamed else 'whole'}: median, p99",
                        f"{added[0]:.2f}, {added[1]:.2f}",
                    ]
                )
            box.token, sizes = 0.1, []
            streams = asyncio.gather(*(ask(service.url, 400, True) for _ in range(500)))
            for _ in range(4):
                await asyncio.sleep(9)
                sizes.append(int(status.read_text().split("VmRSS:")[1].split()[0]) / 1024)
            rows.append(
                ["MB under 500 streams, every 9 s", ", ".join(f"{each:.0f}" for each in sizes)]
            )
            rows.append(["the longest of those streams of 40 s", f"{max(await streams):.1f} s"])
            await asyncio.to_thread(service.stop)
    print_table("The proxy itself", ["", ""], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--litellm")
    parser.add_argument("--trace", type=lambda path: Path(path).absolute())
    parser.add_argument("parts", nargs="*", default=["race", "one", "overhead"])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for part in given.parts:
            asyncio.run(overhead()) if part == "overhead" else race(given, part == "race")
