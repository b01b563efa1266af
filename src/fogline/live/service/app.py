"""The HTTP application: the calls of each half that runs, and those of the service itself."""

from http import HTTPStatus
from pathlib import Path

import jinja2
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from fogline import __version__
from fogline.errors import InputError
from fogline.live.servers.apis import error_body
from fogline.live.service.bodies import as_json, problems
from fogline.live.service.emergencies import add_emergencies
from fogline.live.service.forward import add_forwarding
from fogline.live.service.lists import Lists
from fogline.live.service.machines import add_machines
from fogline.live.service.metrics import new_registry
from fogline.live.service.models import add_models
from fogline.live.service.overview import Overview
from fogline.live.service.parts import Parts
from fogline.live.service.placements import add_placements

_PAGES = Path(__file__).with_name("pages")
_FILES = {
    "/": ("dashboard.html", "html"),
    "/dashboard.js": ("dashboard.js", "javascript"),
    "/dashboard.css": ("dashboard.css", "css"),
}
_STRICT = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def new_app(parts: Parts) -> ASGIApp:
    # FastAPI's own page of docs fetches its scripts from elsewhere.
    app = FastAPI(title="fogline", version=__version__, docs_url=None, redoc_url=None)
    overview, registry = Overview(parts), new_registry(parts)

    @app.get("/healthz", status_code=204)
    async def health() -> Response:
        """Answers while the service runs. It needs no token."""
        return Response(status_code=204)

    if parts.admission:
        lists = Lists(parts.admission.placing)
        add_placements(app, parts.admission, parts.functions)
        add_models(app, parts.admission, lists)
        add_forwarding(app, parts.admission, lists)
        add_machines(app, parts, parts.admission.placing)
    if parts.lending:
        add_emergencies(app, parts.lending, parts.connections)

    @app.post("/v1/reload", responses=problems(422))
    async def reload() -> Response:
        """Read the scenario again, as SIGHUP does. If it is bad, nothing changes."""
        parts.reload()
        return as_json({"scenario": parts.scenario.name})

    @app.get("/v1/overview", include_in_schema=False)
    async def show() -> Response:
        return as_json(overview.now())

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        page = jinja2.Template((_PAGES / "docs.html").read_text("utf-8"), autoescape=True)
        return HTMLResponse(page.render(app.openapi()), headers=_STRICT)

    async def file(request: Request) -> Response:
        name, kind = _FILES[request.scope["path"]]
        return Response((_PAGES / name).read_bytes(), 200, _STRICT, f"text/{kind}")

    for path in _FILES:
        app.add_route(path, file)

    @app.exception_handler(HTTPException)
    async def explain(request: Request, error: HTTPException) -> Response:
        status, detail = error.status_code, error.detail
        if status in (404, 405) and detail == HTTPStatus(status).phrase:
            detail = "There is no such call. /docs lists them, with their methods."
        return JSONResponse(
            error_body(request.scope["path"], status, detail), status, error.headers
        )

    @app.exception_handler(InputError)
    async def refuse(request: Request, error: InputError) -> Response:
        return as_json({"detail": str(error)}, 422)

    @app.exception_handler(RequestValidationError)
    async def refuse_parameter(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        return as_json({"detail": f"{problem['loc'][-1]}: {problem['msg']}."}, 422)

    @app.exception_handler(ClientDisconnect)
    async def nobody_listens(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    return app
