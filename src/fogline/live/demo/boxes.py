"""A made-up model server that behaves as Ollama does, and only waits where that would compute."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

_WORDS = "the fog comes over the harbour and then it moves on".split()  # noqa: SIM905
_PAUSE = 0.02  # seconds, at least, between two writes of a stream


@dataclass(eq=False)
class Box:
    """Requests start in order. A model that is not loaded evicts the longest idle, once one is idle."""

    token: float  # seconds for each
    models: tuple[str, ...]
    slots: int = 1
    holds: int = 1
    load: float = 3.0
    character: float = 0.0  # seconds for each of the prompt's that it has not read lately
    loaded: dict[str, float] = field(default_factory=dict)  # with when each is ready
    served: int = 0

    def __post_init__(self) -> None:
        self._users: Counter[str] = Counter()
        self._door, self._has_ended = asyncio.Lock(), asyncio.Event()
        self._prompts: list[str] = []

    def app(self) -> web.Application:
        app = web.Application(client_max_size=100_000_000)
        app.router.add_get("/{path:.*}", self._list)
        app.router.add_post("/{path:.*}", self._answer)
        return app

    async def _list(self, request: web.Request) -> web.Response:
        names = self.loaded if request.path == "/api/ps" else self.models
        listed = [
            {"name": f"{x}:latest", "model": f"{x}:latest", "size": 4_000_000_000} for x in names
        ]
        found: dict[str, Any] = {
            "/": "Ollama is running",
            "/api/version": {"version": "0.12.0"},
            "/v1/models": {
                "object": "list",
                "data": [{"id": x["name"], "object": "model"} for x in listed],
            },
        } | dict.fromkeys(("/api/tags", "/api/ps"), {"models": listed})  # noqa: RUF024
        return web.json_response(
            found.get(request.path), status=200 if request.path in found else 404
        )

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        given, is_native, began = (
            await request.json(),
            request.path.startswith("/api/"),
            time.monotonic(),
        )
        if (model := str(given.get("model")).removesuffix(":latest")) not in self.models:
            return web.json_response({"error": f"model '{model}' not found"}, status=404)
        prompt = given.get("prompt") or "".join(
            each["content"] for each in given.get("messages", ())
        )
        tokens = given.get("max_tokens") or given.get("options", {}).get("num_predict", 20)
        async with self._holding(model, bool(prompt)):
            load = time.monotonic() - began
            if not prompt:
                return web.json_response({"model": model, "done": True, "done_reason": "load"})
            known = max((len(each) for each in self._prompts if prompt.startswith(each)), default=0)
            self._prompts, self.served = [*self._prompts[-20:], prompt], self.served + 1
            await asyncio.sleep(reading := self.character * (len(prompt) - known))
            times = {"load": load, "prompt_eval": reading, "eval": tokens * self.token}
            figures = {f"{name}_duration": round(x * 1e9) for name, x in times.items()}
            if given.get("stream", is_native):
                try:
                    return await self._stream(
                        request, model, tokens, figures if is_native else None
                    )
                except ConnectionResetError:  # its client has hung up
                    return web.Response()
            await asyncio.sleep(tokens * self.token)
            text = "".join(f" {_WORDS[n % len(_WORDS)]}" for n in range(tokens))
            if is_native:
                return web.json_response(
                    _part(model, text, True, True) | figures | {"eval_count": tokens}
                )
            usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": tokens}
            return web.json_response(_part(model, text, False, True, "message") | {"usage": usage})

    async def _stream(
        self, request: web.Request, model: str, tokens: int, figures: dict[str, int] | None
    ) -> web.StreamResponse:
        is_native, began, sent = figures is not None, time.monotonic(), 0
        kind, line = (
            ("application/x-ndjson", "{}\n") if is_native else ("text/event-stream", "data: {}\n\n")
        )
        answer = web.StreamResponse(headers={"Content-Type": kind})
        while sent < tokens:
            until = min(
                sent + (max(round(_PAUSE / (self.token or 1e-9)), 1) if sent else 1), tokens
            )
            await asyncio.sleep(began + until * self.token - time.monotonic())
            parts = (
                _part(model, f" {_WORDS[n % len(_WORDS)]}", is_native, False)
                for n in range(sent, until)
            )
            await answer.prepare(request)
            await answer.write("".join(line.format(json.dumps(part)) for part in parts).encode())
            sent = until
        last = _part(model, "", is_native, True) | (
            figures | {"eval_count": tokens} if figures else {}
        )
        await answer.write_eof(
            (line.format(json.dumps(last)) + "data: [DONE]\n\n" * (not is_native)).encode()
        )
        return answer

    @asynccontextmanager
    async def _holding(self, model: str, takes_slot: bool) -> AsyncIterator[None]:
        async with self._door:
            while True:
                idle = [each for each in self.loaded if not self._users[each]]
                is_short = model not in self.loaded and len(self.loaded) >= self.holds
                if not ((takes_slot and self._users[""] >= self.slots) or (is_short and not idle)):
                    break
                self._has_ended.clear()
                await self._has_ended.wait()
            if is_short:
                del self.loaded[idle[0]]
            self.loaded[model] = self.loaded.pop(model, time.monotonic() + self.load)
            self._users.update(taken := [model, *[""] * takes_slot])
        try:
            await asyncio.sleep(self.loaded[model] - time.monotonic())
            yield
        finally:
            self._users.subtract(taken)
            self._has_ended.set()


def _part(
    model: str, text: str, is_native: bool, is_last: bool, key: str = "delta"
) -> dict[str, Any]:
    message = {"role": "assistant", "content": text}
    if is_native:
        return {"model": model, "message": message, "response": text, "done": is_last}
    choice = {"index": 0, key: message, "finish_reason": "stop" if is_last else None}
    kind = "chat.completion.chunk" if key == "delta" else "chat.completion"
    return {"id": "chatcmpl-1", "object": kind, "created": 0, "model": model, "choices": [choice]}


@asynccontextmanager
async def serving(app: web.Application, listener: Any) -> AsyncIterator[None]:
    """On a socket that is bound. A client that hangs up ends its request."""
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=1024).start()
        yield
    finally:
        await runner.cleanup()
