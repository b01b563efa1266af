"""The calls that place tasks: ask where to send one, or have it run."""

from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import quote as escape

from fastapi import FastAPI, HTTPException, Query, Request, Response
from pydantic import Field
from pydantic_core import PydanticSerializationError, to_json

from fogline.errors import quote, suggest
from fogline.live.placing.dispatch import Dispatch
from fogline.live.placing.members import Way
from fogline.live.service import bodies
from fogline.live.service.admission import Admission
from fogline.live.service.bodies import Message, Size, as_json, problems, takes
from fogline.live.service.functions import Runnable
from fogline.scenario.fields import Label, Seconds
from fogline.tables.table import label_key

Device = Annotated[str | None, Query(description="Its source. In an emergency it is urgent.")]
_BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class Asked(Message):
    kind: Label = ""
    size: Size = 0.0
    device: Label | None = None


class Placed(Message):
    id: str
    machine: str
    predicted_delay: float
    url: str | None


class Done(Message):
    runtime: Annotated[Seconds, Field(ge=0, description="Seconds, if you know it.")] | None = None


def add_placements(app: FastAPI, admission: Admission, functions: Mapping[str, Runnable]) -> None:
    placing, dispatcher = admission.placing, admission.placing.dispatcher

    @app.post(
        "/v1/placements",
        response_model=Placed,
        responses=problems(404, 413, 422, 429, 503),
        openapi_extra=takes(Asked),
    )
    async def place(request: Request) -> Response:
        """Ask where to send a task. The machine is woken, if it sleeps."""
        asked = await bodies.read(request, Asked)
        job = admission.job(Way.ADVICE, asked.kind, asked.size, asked.device)
        name, member = admission.advise(job), job.member
        assert member is not None
        return as_json(
            {
                "id": name,
                "machine": member.name,
                "predicted_delay": job.predicted,
                "url": member.url,
            }
        )

    @app.post(
        "/v1/placements/{id}/done",
        responses=problems(404, 413, 422),
        openapi_extra=takes(Done, required=False),
    )
    async def done(id: str, request: Request) -> Response:
        """Report that a task has ended. One that is never reported times out."""
        report = await bodies.read(request, Done)
        if (job := admission.open.pop(id, None)) is None:
            raise HTTPException(404, f"No placement {quote(id)} is open. It may have timed out.")
        dispatcher.tell(Dispatch.finish, job, report.runtime)
        return as_json({"id": id})

    @app.post(
        "/v1/tasks/{kind:path}",
        responses=problems(404, 413, 422, 429, 503),
        openapi_extra={"requestBody": {"content": _BINARY}},
    )
    async def run(kind: str, request: Request, device: Device = None) -> Response:
        """Run the scenario's function for a kind on the body, and answer with its result."""
        bodies.check_query(request, "device")
        if (runnable := functions.get(label_key(kind))) is None:
            hint = suggest(kind, functions) if functions else "The scenario names none."
            raise HTTPException(404, f"The kind {quote(kind)} has no `function`. {hint}")
        from fogline.live.service.workflows import (
            FunctionFailed,
            Run,
        )  # which imports what Dask needs

        bodies.declared_size(request, admission.limits.max_body)
        early = admission.job(
            Way.DASK, kind, 0, device
        )  # refuses before the upload what it would after
        with admission.admitted(early, request) as hold:
            body = await bodies.whole(request, admission.limits.max_body, hold)
            run = Run(placing, runnable, admission.job(Way.DASK, kind, len(body), device))
            try:
                result = await admission.unless_left(
                    run.result(body), request, lambda: run.is_running
                )
                return _answer(result, {"Fogline-Machine": escape(run.job.machine)})
            except FunctionFailed as error:
                detail = str(error)
            except PydanticSerializationError as error:
                detail = f"The result of {quote(kind)} is neither bytes nor fit for JSON: {error}"
            raise HTTPException(422, detail[:1000], {"Fogline-Machine": escape(run.job.machine)})


def _listed(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise PydanticSerializationError(f"it holds a {type(value).__name__}.")
    return value.tolist()


def _answer(result: Any, headers: dict[str, str]) -> Response:
    if isinstance(result, bytes | bytearray):
        return Response(bytes(result), 200, headers, "application/octet-stream")
    content = to_json(result, inf_nan_mode="null", fallback=_listed)
    return Response(content, 200, headers, "application/json")
