"""Who may call the service: whoever has its token or, with none, programs on this machine.

A second token, for clients, lets them have work done and manage nothing.

A browser on this machine runs other people's pages too. Those can reach loopback by a form, an
image, or a name that they point at it, so the headers that give them away are checked.
"""

import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from fogline.live.servers.apis import error_body, is_api

# These hold no data. The dashboard asks for the token once it has loaded.
OPEN_PATHS = frozenset(
    ("/", "/dashboard.js", "/dashboard.css", "/docs", "/openapi.json", "/healthz")
)
# Besides models. /v1/forward is not among them, since it reaches all of a machine's own calls.
_CLIENTS_PATHS = ("/v1/tasks/", "/v1/placements")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, client_token: str | None) -> None:
        self._app, self._token = app, token and token.encode()
        self._client_token = client_token and client_token.encode()
        self._good_hosts: set[bytes] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            status, detail = refusal
            headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            await JSONResponse(error_body(scope["path"], status, detail), status, headers)(
                scope, receive, send
            )
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, is_open = dict(scope["headers"]), scope["path"] in OPEN_PATHS
        host = headers.get(b"host", b"")
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            given = given if scheme.lower() == b"bearer" else b""
            if is_open or hmac.compare_digest(given, self._token):
                return None
            if not (self._client_token and hmac.compare_digest(given, self._client_token)):
                return 401, 'Send the token, as "Authorization: Bearer TOKEN".'
            is_work = is_api(scope["path"]) or scope["path"].startswith(_CLIENTS_PATHS)
            return None if is_work else (403, "A client's token does not allow this call.")
        if host not in self._good_hosts and not self._is_local(host):
            return 403, "Without a token, fogline answers only to localhost."
        origin = headers.get(b"origin")
        is_foreign = origin is not None and origin.partition(b"://")[2] != host
        is_foreign |= headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        return (
            (403, "A page from elsewhere may not call fogline.")
            if is_foreign and not is_open
            else None
        )

    def _is_local(self, host: bytes) -> bool:
        try:
            is_local = is_loopback(urlsplit(f"//{host.decode('latin-1')}").hostname or "")
        except ValueError:
            return False
        if is_local and len(self._good_hosts) < 16:
            self._good_hosts.add(host)
        return is_local
