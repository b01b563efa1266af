"""Reading requests within limits, and describing them for OpenAPI.

JSON is read here and not by FastAPI, which would first take in a body of any size, and wants a
content type that `curl -d` does not send.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, TypeVar

from fastapi import HTTPException, Request, Response
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from fogline.errors import quote, suggest
from fogline.live.service.clients import PATIENCE
from fogline.scenario.fields import LARGEST, MAX_RATE, amount, whole_rate
from fogline.scenario.loading import explain
from fogline.units import Dimension

MAX_JSON = 64_000
_SILENCE = 60.0  # seconds for which a task's body may pause
_M = TypeVar("_M", bound=BaseModel)


def _bytes(value: Any) -> float:
    return amount(value, Dimension.SIZE if isinstance(value, str) else None)


def _bit_rate(value: Any) -> int:
    return whole_rate(value if isinstance(value, str) else f"{amount(value, None):f} bit/s")


# As in a scenario, but a program may also send a bare number.
Size = Annotated[float, BeforeValidator(_bytes), Field(ge=0, le=LARGEST, description="Bytes")]
Rate = Annotated[int, BeforeValidator(_bit_rate), Field(ge=0, le=MAX_RATE, description="bit/s")]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Problem(BaseModel):
    detail: str


def as_json(content: Any, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}


def takes(model: type[BaseModel], required: bool = True) -> dict[str, Any]:
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"requestBody": {"required": required, "content": content}}


def check_query(request: Request, *known: str) -> None:
    """A mistyped key would otherwise change what a call does, with no sign."""
    for key in request.query_params.keys() - set(known):
        raise HTTPException(422, f"{quote(key)} is not a parameter. {suggest(key, known)}")


def declared_size(request: Request, limit: float) -> int:
    size = int(request.headers.get("content-length", 0))
    if size > limit:
        raise _too_large(limit)
    return size


async def chunks(request: Request, limit: float) -> AsyncIterator[bytes]:
    size, more = 0, True
    while more:
        try:
            async with asyncio.timeout(_SILENCE):
                message = await request.receive()
        except TimeoutError:
            raise HTTPException(408, f"The body paused for over {_SILENCE:g} s.") from None
        if message["type"] != "http.request":
            raise ClientDisconnect
        chunk, more = message.get("body", b""), message.get("more_body", False)
        if (size := size + len(chunk)) > limit:
            raise _too_large(limit)
        yield chunk


async def whole(
    request: Request, limit: float, hold: Callable[[int], None] = lambda _: None
) -> bytes:
    """`hold` hears of each part's size, and may refuse it."""
    parts = []
    async for chunk in chunks(request, limit):
        hold(len(chunk))
        parts.append(chunk)
    return b"".join(parts)


async def read(request: Request, model: type[_M]) -> _M:
    """An empty body is an empty object."""
    try:
        async with asyncio.timeout(PATIENCE):
            content = await whole(request, MAX_JSON)
    except TimeoutError:
        raise HTTPException(408, f"The body did not come within {PATIENCE:g} s.") from None
    try:
        return model.model_validate_json(content or b"{}")
    except ValidationError as error:
        problem = error.errors()[0]
        if not problem["loc"]:
            raise HTTPException(422, "The body must be a JSON object.") from None
        raise HTTPException(422, explain(problem)) from None


async def until_disconnected(request: Request) -> None:
    """For a request whose body has been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _too_large(limit: float) -> HTTPException:
    return HTTPException(413, f"The body is past the limit of {limit:,.0f} bytes.")
