"""The proxy: a request is placed, its machine is woken, and both bodies are streamed."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from urllib.parse import quote as escape
from urllib.parse import unquote

import aiohttp
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send
from yarl import URL

from fogline.errors import InputError, TaskLost
from fogline.live.placing.members import Carrier, MachineFailed, Member, Verdict, Way
from fogline.live.service import bodies
from fogline.live.service.admission import Admission

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD")
_ONE_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization te trailer transfer-encoding"
    b" upgrade expect host".split()
)
_READ_AHEAD = (
    1 << 20
)  # bytes. A body this small can be sent again, and its client's leaving is seen


class Relay(Response, Carrier):
    """One request's carrier, and its response."""

    def __init__(
        self, admission: Admission, request: Request, kind: str, tail: str, drops: set[bytes]
    ) -> None:
        self._admission, self._request, self._tail = admission, request, tail
        self._passed_on = [
            (name.decode("latin-1"), value.decode("latin-1"))
            for name, value in _end_to_end(request.headers.raw)
            if name not in drops
        ]
        size = bodies.declared_size(request, admission.limits.max_body)
        self._job = admission.job(Way.FORWARD, kind, size, request.headers.get("fogline-device"))
        self._job.carrier, self.background = self, None
        self.may_repeat = True  # until a machine may have acted on it
        self._has_answered, self._is_read = False, asyncio.Event()
        self._refusal: Exception | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send, admission = send, self._admission
        with admission.admitted(self._job, self._request) as hold:
            self._rest, self._head = bodies.chunks(self._request, admission.limits.max_body), b""
            async for chunk in self._rest:
                hold(len(chunk))
                self._head += chunk
                if len(self._head) > _READ_AHEAD:
                    break
            else:
                self._is_read.set()
            self._job.size = max(self._job.size, len(self._head))
            outcome = admission.placing.dispatcher.submit(self._job)
            gone = asyncio.ensure_future(self._until_disconnected())
            try:
                await asyncio.wait((outcome, gone), return_when=asyncio.FIRST_COMPLETED)
                if not outcome.done():
                    return
                outcome.result()
            except (TaskLost, InputError, HTTPException, ClientDisconnect) as error:
                if self._has_answered:
                    return  # the server then breaks the connection, so no client takes it for whole
                if not isinstance(error, TaskLost | InputError):
                    raise
                raise HTTPException(503 if self.may_repeat else 502, str(error)) from None
            finally:
                gone.cancel()
                outcome.cancel()
        await send({"type": "http.response.body"})

    async def run(self, member: Member) -> int:
        limits = self._admission.limits
        try:
            async with self._admission.placing.http.request(
                self._request.method,
                URL(f"{URL(member.url or '')}".rstrip("/") + self._tail, encoded=True),
                headers=self._passed_on,
                data=(self._head or None) if self._is_read.is_set() else self._body(),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    sock_connect=min(limits.patience, 5), sock_read=limits.report_timeout
                ),
            ) as answer:
                self.may_repeat, self._has_answered = False, True
                start = {"status": answer.status, "headers": _answer_headers(answer, member)}
                await self._send({"type": "http.response.start", **start})
                async for chunk in answer.content.iter_any():
                    await self._pass_on(chunk)
                return answer.status
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise MachineFailed(f"it cannot be reached ({error})") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            self.may_repeat = False
            raise self._refusal or MachineFailed(str(error) or "it fell silent") from None

    def judge(self, status: int) -> Verdict:
        return (
            Verdict.DONE
            if status < 400
            else Verdict.TASK_ERRED
            if status < 500
            else Verdict.MACHINE_ERRED
        )

    def let_go(self) -> None:
        pass

    async def _pass_on(self, chunk: bytes) -> None:
        try:
            async with asyncio.timeout(self._admission.limits.report_timeout):
                await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
        except TimeoutError:  # the client has stopped reading
            raise ClientDisconnect from None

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

    async def _until_disconnected(self) -> None:
        await self._is_read.wait()
        await bodies.until_disconnected(self._request)


def add_forwarding(app: FastAPI, admission: Admission, has_token: bool) -> None:
    # The guard has passed the request, and a machine's own check of its origin would not.
    drops = {b"origin", b"fogline-device", *[b"authorization"] * has_token}

    async def forward(kind: str, path: str, request: Request) -> Response:
        """Place the request, wake its machine, and pass it on to `path` under that machine's `url`.

        The header Fogline-Device names its source, and Fogline-Machine in the answer its machine.
        """
        *_, tail = request.scope["raw_path"].split(b"/", 4)
        if ".." in unquote(path).replace("\\", "/").split("/"):
            raise HTTPException(422, 'The path may not hold "..".')
        query = request.scope["query_string"]
        tail = escape(b"/" + tail + (b"?" + query if query else b""), safe="/?%:@!$&'()*+,;=[]")
        return Relay(admission, request, kind, tail, drops)

    for method in _METHODS:
        app.add_api_route(
            "/v1/forward/{kind}/{path:path}",
            forward,
            methods=[method],
            responses=bodies.problems(404, 413, 422, 429, 502, 503),
            include_in_schema=method in ("GET", "POST"),
            operation_id=f"forward_{method.lower()}",
        )


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    every = [(name.lower(), value) for name, value in headers]
    named = b",".join(value for name, value in every if name == b"connection").lower()
    dropped = _ONE_HOP | {name.strip() for name in named.split(b",")}
    return [(name, value) for name, value in every if name not in dropped]


def _answer_headers(answer: aiohttp.ClientResponse, member: Member) -> list[tuple[bytes, bytes]]:
    """A machine's page is served from our origin, so it is sandboxed and sets no rules for it."""
    return [
        *(
            (name, value)
            for name, value in _end_to_end(answer.raw_headers)
            if name != b"date" and not name.startswith(b"access-control-")
        ),
        (b"content-security-policy", b"sandbox"),
        (b"fogline-machine", escape(member.name).encode()),
    ]
