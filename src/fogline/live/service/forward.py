"""The proxy for any server: a request is placed by the kind in its path, and both bodies are streamed."""

from collections.abc import AsyncIterator
from urllib.parse import quote as escape
from urllib.parse import unquote, urljoin

import aiohttp
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send
from yarl import URL

from fogline.live.placing.members import MachineFailed, Member, Way
from fogline.live.placing.rows import key_of
from fogline.live.servers.apis import LISTS
from fogline.live.service import bodies
from fogline.live.service.admission import Admission
from fogline.live.service.lists import Lists
from fogline.live.service.relay import Relay, answer_headers

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_ROOT = "/v1/forward/"
_READ_AHEAD = 1 << 20  # bytes. So small a body can be sent again, and its client's leaving is seen


class Forwarded(Relay):
    """Once a machine may have acted on it, it is never sent to another."""

    def __init__(self, admission: Admission, request: Request, kind: str, tail: str) -> None:
        super().__init__(
            admission, request, tail, [b"max-forwards"] * (request.method == "OPTIONS")
        )
        if (hops := _hops_left(request)) is not None:
            self._passed_on.append(("max-forwards", str(hops - 1)))
        size = bodies.declared_size(request, admission.limits.max_body)
        self._job = admission.job_of(Way.FORWARD, kind, size, request)
        self._refusal: Exception | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        admission, job = self._admission, self._job
        with admission.admitted(job, self._request) as hold:
            self._rest = bodies.chunks(self._request, admission.limits.max_body)
            async for chunk in self._rest:
                hold(len(chunk))
                self._head += chunk
                if len(self._head) > _READ_AHEAD:
                    break
            else:
                self._is_read.set()
            job.size = max(job.size, len(self._head))
            await self._see_through(job, send)

    async def run(self, member: Member) -> int:
        body = (self._head or None) if self._is_read.is_set() else self._body()
        try:
            async with self._open(member, member.url or "", body) as answer:
                headers = [
                    (
                        name,
                        self._as_ours(value, answer, member)
                        if name.endswith(b"location")
                        else value,
                    )
                    for name, value in answer_headers(answer, member)
                ]
                await self._begin(answer.status, headers)
                async for chunk in answer.content.iter_any():
                    await self._pass_on(member, chunk)
                return answer.status
        except (aiohttp.ClientError, TimeoutError) as error:
            self.may_repeat = False
            raise self._refusal or MachineFailed(str(error) or "it fell silent") from None

    def _as_ours(self, location: bytes, answer: aiohttp.ClientResponse, member: Member) -> bytes:
        """An address under the machine's own becomes the one by which the client reaches that."""
        base = f"{URL(member.url or '')}".rstrip("/") + "/"
        try:
            target = urljoin(str(answer.url), location.decode("latin-1"))
        except ValueError:
            return location
        ours = f"{_ROOT}{escape(self._job.kind, ':')}/{target.removeprefix(base)}"
        return ours.encode("latin-1") if target.startswith(base) else location

    async def _body(self) -> AsyncIterator[bytes]:
        self.may_repeat = False
        yield self._head
        try:
            async for chunk in self._rest:
                yield chunk
        except (HTTPException, ClientDisconnect) as error:
            self._refusal = error
            raise
        self._is_read.set()


def add_forwarding(app: FastAPI, admission: Admission, lists: Lists) -> None:
    placer = admission.placing.placer

    def split(raw_path: bytes) -> tuple[str, bytes]:
        """A kind may hold slashes: as %2F, or as they are if the scenario or a machine names it."""
        steps = raw_path.split(b"/", 3)[3].split(b"/")
        kinds = [unquote(b"/".join(steps[:count])) for count in range(1, min(len(steps), 8))] or [
            unquote(steps[0])
        ]
        known = (n for n in range(len(kinds), 1, -1) if placer.knows(key_of(kinds[n - 1])))
        count = next(known, 1)
        return kinds[count - 1], b"/".join([b"", *steps[count:]])

    async def forward(kind: str, path: str, request: Request) -> Response:
        """Place the request, wake its machine, and pass it on to `path` under that machine's `url`.

        The header Fogline-Device names its source, and Fogline-Machine in the answer its machine.
        """
        kind, tail = split(request.scope["raw_path"])
        if ".." in unquote(path).replace("\\", "/").split("/"):
            raise HTTPException(422, 'The path may not hold "..".')
        if _hops_left(request) == 0:
            return Response(status_code=204, headers={"Allow": ", ".join(_METHODS)})
        if request.method == "GET" and (listed := tail.decode("latin-1")) in LISTS:
            takers = placer.takers(Way.FORWARD, kind, are_open=False)
            if lists.knows(listed, takers):
                return bodies.as_json(lists.answer(listed, takers))
        query = request.scope["query_string"]
        whole = escape(tail + (b"?" + query if query else b""), safe="/?%:@!$&'()*+,;=[]")
        return Forwarded(admission, request, kind, whole)

    for method in _METHODS:
        app.add_api_route(
            _ROOT + "{kind}/{path:path}",
            forward,
            methods=[method],
            responses=bodies.problems(404, 413, 422, 429, 502, 503),
            include_in_schema=method in ("GET", "POST"),
            operation_id=f"forward_{method.lower()}",
        )


def _hops_left(request: Request) -> int | None:
    hops = request.headers.get("max-forwards", "") if request.method == "OPTIONS" else ""
    return int(hops) if hops.isascii() and hops.isdigit() and len(hops) < 9 else None
