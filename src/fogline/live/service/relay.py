"""Passing one request on to its machine, and the answer back, as RFC 9110 asks of a gateway."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any
from urllib.parse import quote as escape

import aiohttp
from aiohttp import http_writer
from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Send
from yarl import URL

from fogline.errors import InputError, TaskLost
from fogline.live import clock
from fogline.live.placing.members import Carrier, Job, MachineFailed, Member, Verdict
from fogline.live.service import bodies
from fogline.live.service.admission import Admission

Headers = list[tuple[bytes, bytes]]
_ONE_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization te trailer transfer-encoding"
    b" upgrade expect host".split()
)
# The guard has passed the request. A machine's own check of its origin would not, and it has its own key.
_OURS = frozenset((b"origin", b"authorization", b"fogline-device", b"fogline-urgent"))
_VIA = (b"via", b"1.1 fogline")
_serialize = http_writer._serialize_headers


def _serialize_as_given(status_line: str, headers: Any) -> bytes:
    """aiohttp writes headers as UTF-8. Those that pass through are bytes, held as Latin-1."""
    written = _serialize(status_line, headers)
    return (
        written if written.isascii() or "via" not in headers else written.decode().encode("latin-1")
    )


http_writer._serialize_headers = _serialize_as_given


class Relay(Response, Carrier):
    """One request's carrier, and its response."""

    def __init__(
        self, admission: Admission, request: Request, tail: str, drops: Iterable[bytes] = ()
    ) -> None:
        """`tail` is the path and query that follow the machine's address."""
        self._admission, self._request, self._tail, self.background = admission, request, tail, None
        self._passed_on = [
            (name.decode("latin-1"), value.decode("latin-1"))
            for name, value in (*_end_to_end(request.headers.raw), _VIA)
            if name not in _OURS and name not in drops
        ]
        self.may_repeat, self._has_answered = True, False
        self._head, self._is_read = b"", asyncio.Event()

    async def _see_through(self, job: Job, send: Send) -> None:
        """Have a job run, unless its client leaves first."""
        self._job, self._send, job.carrier = job, send, self
        outcome = self._admission.placing.dispatcher.submit(job)
        gone = asyncio.ensure_future(self._until_disconnected())
        try:
            await asyncio.wait((outcome, gone), return_when=asyncio.FIRST_COMPLETED)
            if not outcome.done() and self._is_whole():  # its client need not wait for the very end
                await asyncio.wait((outcome,), timeout=1)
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

    def _open(self, member: Member, base: str, body: Any) -> Any:
        limits = self._admission.limits
        return self._admission.placing.http.request(
            self._request.method,
            URL(f"{URL(base)}".rstrip("/") + self._tail, encoded=True),
            headers=[*self._passed_on, *member.credentials.items()],
            data=body,
            allow_redirects=False,
            middlewares=(_only_once,),
            timeout=aiohttp.ClientTimeout(
                sock_connect=min(limits.patience, 5), sock_read=limits.report_timeout
            ),
        )

    async def _begin(self, status: int, headers: Headers) -> None:
        self.may_repeat, self._has_answered = False, True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _pass_on(self, member: Member, chunk: bytes) -> None:
        member.heard_at = clock.now()
        try:
            async with asyncio.timeout(self._admission.limits.report_timeout):
                await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
        except TimeoutError:  # the client has stopped reading
            raise ClientDisconnect from None

    def judge(self, status: int) -> Verdict:
        if status < 400:
            return Verdict.DONE
        return Verdict.TASK_ERRED if status < 500 else Verdict.MACHINE_ERRED

    def let_go(self) -> None:
        pass

    def _is_whole(self) -> bool:
        return False

    async def _until_disconnected(self) -> None:
        await self._is_read.wait()
        await bodies.until_disconnected(self._request)


async def _only_once(
    request: aiohttp.ClientRequest,
    handler: Callable[[aiohttp.ClientRequest], Awaitable[aiohttp.ClientResponse]],
) -> aiohttp.ClientResponse:
    """On these errors aiohttp would send a PUT or a DELETE again by itself."""
    try:
        return await handler(request)
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise MachineFailed(f"it cannot be reached ({error})") from None
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if request.method in ("GET", "HEAD", "OPTIONS"):
            raise
        raise aiohttp.ClientConnectionError(str(error)) from None


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    every = [(name.lower(), value) for name, value in headers]
    named = b",".join(value for name, value in every if name == b"connection").lower()
    dropped = _ONE_HOP | {name.strip() for name in named.split(b",")}
    return [(name, value) for name, value in every if name not in dropped]


def answer_headers(answer: aiohttp.ClientResponse, member: Member) -> Headers:
    """A machine's page is served from our origin, so it is sandboxed and sets no rules for it."""
    drops = (b"date", b"content-length") if answer.status in (204, 304) else (b"date",)
    return [
        *(
            (name, value)
            for name, value in _end_to_end(answer.raw_headers)
            if name not in drops and not name.startswith(b"access-control-")
        ),
        _VIA,
        (b"content-security-policy", b"sandbox"),
        (b"fogline-machine", escape(member.name, ":").encode()),
    ]
