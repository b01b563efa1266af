"""OpenAI's and Ollama's calls, at the root. A request goes, as it is, to a machine that has its model."""

import asyncio
from contextlib import suppress

import aiohttp
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.types import Receive, Scope, Send

from fogline.errors import InputError, quote, suggest
from fogline.live import clock
from fogline.live.placing.members import MachineErred, MachineFailed, Member, Verdict, Way
from fogline.live.placing.model_dispatch import ModelDispatch
from fogline.live.placing.runtime import Placing
from fogline.live.servers import apis
from fogline.live.servers.apis import Answer, model_key
from fogline.live.servers.asking import Asking
from fogline.live.servers.survey import name_in
from fogline.live.service import bodies
from fogline.live.service.admission import Admission
from fogline.live.service.lists import Lists, way_of
from fogline.live.service.relay import Relay, answer_headers

_ELSEWHERE = (401, 403, 404, 429)  # besides server errors, what another machine might not answer
_FRESH = 2.0  # seconds for which a machine's list is trusted, against a request for another model
_ERRED_IN_STREAM = 500


class ModelRelay(Relay):
    """Its body is held, and so are its answer's headers until a token comes. Till then it can go elsewhere."""

    def __init__(self, admission: Admission, request: Request, lists: Lists) -> None:
        path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
        tail = f"{path}?{query}" if query.isascii() and query else path
        super().__init__(admission, request, tail, (b"accept-encoding", b"cookie", b"x-api-key"))
        self._path, self._lists = path, lists

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        admission, request, placing = self._admission, self._request, self._admission.placing
        size = bodies.declared_size(request, admission.limits.max_body)
        job = admission.job_of(way_of(self._path), "", size, request)
        with admission.admitted(job, request) as hold:
            self._head = await bodies.whole(request, admission.limits.max_body, hold)
            self._is_read.set()
            asked = _read(self._path, self._head)
            key = await _find(placing, self._lists, job.way, asked.model)
            model = placing.catalogue.models[key]
            job.asking = Asking(
                asked, key, model, placing.catalogue.pace(model, asked.is_embedding)
            )
            job.kind, job.size = job.asking.kind, len(self._head)
            await self._see_through(job, send)

    async def run(self, member: Member) -> int:
        job, dispatcher = self._job, self._admission.placing.dispatcher
        try:
            async with self._open(member, member.api_url, self._head) as answer:
                if answer.status >= 500 or answer.status in _ELSEWHERE:
                    others = set(dispatcher.placer.takers(job.way, job.kind)) - {member, *job.erred}
                    if others:
                        raise MachineErred(f"it answered {answer.status}")
                chunk = await answer.content.readany()
                read = Answer(clock.now(), chunk)
                if answer.status < 300:
                    dispatcher.tell(ModelDispatch.began, job, member, read)
                await self._begin(answer.status, answer_headers(answer, member))
                while chunk:
                    read.feed(chunk)
                    await self._pass_on(member, chunk)
                    chunk = await answer.content.readany()
                return _ERRED_IN_STREAM if read.has_error and answer.status < 400 else answer.status
        except (aiohttp.ClientError, TimeoutError) as error:
            why = str(error) or "it fell silent"
            raise (MachineFailed if self._has_answered else MachineErred)(why) from None

    def judge(self, status: int) -> Verdict:
        return Verdict.TASK_ERRED if 300 <= status < 400 else super().judge(status)

    def _is_whole(self) -> bool:
        answer = self._job.asking and self._job.asking.answer
        return bool(answer and answer.is_whole)


def add_models(app: FastAPI, admission: Admission, lists: Lists) -> None:
    """These calls are others' to describe, so OpenAPI does not list them."""
    placing = admission.placing

    async def ask(request: Request) -> Response:
        return ModelRelay(admission, request, lists)

    async def listing(request: Request) -> Response:
        return bodies.as_json(lists.answer(request.scope["path"], placing.placer.members))

    async def one(request: Request) -> Response:
        name, entries = (
            request.path_params["name"],
            lists.entries(Way.OPENAI, placing.placer.members),
        )
        if model_key(name) not in entries:
            raise _unknown(placing, lists, Way.OPENAI, name)
        return bodies.as_json(entries[model_key(name)])

    async def show(request: Request) -> Response:
        body = await bodies.whole(request, bodies.MAX_JSON)
        if (key := model_key(name := _read("/api/show", body).model)) not in lists.entries(
            Way.OLLAMA, placing.placer.members
        ):
            raise _unknown(placing, lists, Way.OLLAMA, name)
        return bodies.as_json(await lists.show(key, b'"verbose":true' in b"".join(body.split())))

    async def manage(request: Request) -> Response:
        raise HTTPException(
            403,
            "This call manages one machine, and fogline stands for several. Send it to that machine.",
        )

    for path in (*apis.GENERATING, *apis.EMBEDDING):
        app.add_route(path, ask, ["POST"])
    for path in apis.LISTS:
        app.add_route(path, listing, ["GET"])
    app.add_route("/api/show", show, ["POST"])
    app.add_route("/v1/models/{name:path}", one, ["GET"])
    app.add_route("/v1/models/{name:path}", manage, ["DELETE"])
    for name in apis.MANAGING:
        app.add_route(f"/api/{name}{{rest:path}}", manage, ["POST", "DELETE", "HEAD"])


def _read(path: str, body: bytes) -> apis.Request:
    try:
        return apis.read_request(path, body)
    except InputError as error:
        raise HTTPException(400, str(error)) from None


async def _find(placing: Placing, lists: Lists, way: Way, name: str) -> str:
    """A model's key. Before one is called unknown, the machines are asked again."""
    catalogue, health = placing.catalogue, placing.health

    def find() -> str | None:
        if not name:  # as llama.cpp's clients may leave it out
            keys = list(lists.entries(way, placing.placer.members))
            return keys[0] if len(keys) == 1 else None
        key = model_key(name)
        having = (s for m, s in catalogue.servers.items() if catalogue.has(m, key, way))
        return key if any(server.knows_as(key, name) for server in having) else None

    unseen = [
        m
        for m, each in catalogue.servers.items()
        if m.is_open and not (each.is_surveyed or m.is_ready)
    ]
    for member in unseen:  # what a sleeping machine has can be learned in no other way
        placing.dispatcher.power.wake(member)
    if (key := find()) is None:
        stale = (
            m
            for m in catalogue.servers
            if m.is_up and m.is_ready and not health.is_fresh(m, _FRESH)
        )
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(health.survey, stale)), _FRESH)
        while (key := find()) is None and any(member.is_waking for member in unseen):
            await asyncio.sleep(0.05)
    if key is None:
        raise _unknown(placing, lists, way, name)
    return key


def _unknown(placing: Placing, lists: Lists, way: Way, name: str) -> HTTPException:
    members, servers = placing.placer.members, placing.catalogue.servers
    names = list(map(name_in, lists.entries(way, members).values()))
    hint = suggest(name, names) if names else f"No machine that speaks {way.value} has any."
    if not name:
        return HTTPException(400, f"The request names no model. {hint}")
    if way is Way.OLLAMA and model_key(name) in lists.entries(Way.OPENAI, members):
        hint = f"The machines that have it speak only {Way.OPENAI.value}, under /v1."
    elif unseen := [m.name for m, server in servers.items() if not server.is_surveyed]:
        if not names:
            return HTTPException(
                503, f"No model is known yet, since {quote(unseen[0])} has not said what it has."
            )
        hint += f" {quote(unseen[0])} has not yet said what it has."
    return HTTPException(404, f"The model {quote(name)} was not found. {hint}")
