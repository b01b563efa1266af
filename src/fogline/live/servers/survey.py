"""Asking a machine what it is, and has. Nothing here loads a model, but for `load`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import aiohttp
from pydantic_core import from_json

from fogline.errors import listed
from fogline.live.placing.members import Member
from fogline.live.servers.apis import Answer, model_key

MAX_MODELS = 1_000  # on one machine, and in the whole fleet
_MOST_BYTES = 20_000_000
_VLLM_SLOTS = 32  # to begin with. It takes as many as its memory holds, and says no figure
Entries = dict[str, dict[str, Any]]  # by a model's key


class NoAnswer(Exception):
    """The machine did not say, so what was known of it stands."""


@dataclass
class Inventory:
    """Each API's list of models, as the machine gave it. None if it does not speak that API."""

    ollama: Entries | None = None
    openai: Entries | None = None
    version: str = ""  # Ollama's
    make: str = ""  # "llamacpp" or "vllm", where it says so
    slots: int = 0  # if it says
    problem: str = ""

    @property
    def models(self) -> Entries:
        return (self.openai or {}) | (self.ollama or {})

    @property
    def swaps(self) -> bool:
        """Whether it loads models as they are asked for. Otherwise it always holds them all."""
        return self.ollama is not None or any("status" in each for each in self.models.values())

    def in_words(self) -> str:
        apis = {"Ollama's": self.ollama, "OpenAI's": self.openai}
        spoken = " and ".join(name for name, entries in apis.items() if entries is not None)
        return f"speaks {spoken} API, and has {listed(map(name_in, self.models.values()), 8) or 'no model'}"


def name_in(entry: dict[str, Any]) -> str:
    name = entry.get("id") or entry.get("name") or entry.get("model")
    return name if isinstance(name, str) and 0 < len(name) <= 400 else ""


def expiry_of(entry: dict[str, Any]) -> float:
    """When Ollama will unload a model of its own accord."""
    try:
        return datetime.fromisoformat(entry["expires_at"]).timestamp()
    except (KeyError, TypeError, ValueError, OverflowError):
        return float("inf")


class Surveyor:
    def __init__(self, http: aiohttp.ClientSession, timeout: float) -> None:
        self._http, self._timeout = http, timeout

    async def inventory(self, member: Member) -> Inventory:
        (status, tags), found = await self.ask(member, "/api/tags"), Inventory()
        if "data" not in tags:  # some llama.cpp servers answer this too, and no other of Ollama's
            found.ollama = _entries(tags, "models")
        if found.ollama is not None:
            found.version = str((await self.ask(member, "/api/version"))[1].get("version", ""))
        status, answer = await self.ask(member, "/v1/models")
        found.openai = _entries(answer, "data")
        makes = {str(each.get("owned_by")) for each in (found.openai or {}).values()}
        found.make = next(iter(makes & {"llamacpp", "vllm"}), "")
        if found.make == "vllm":
            found.slots = _VLLM_SLOTS
        elif found.openai and found.ollama is None:
            # llama.cpp lists its models to anyone, so only this shows that it wants a key.
            refusal, props = await self.ask(member, "/props")
            status = refusal if found.make else status
            slots = props.get("total_slots")
            found.slots = min(slots, 10_000) if isinstance(slots, int) and slots > 0 else 0
        if status in (401, 403) and found.ollama is None:
            return Inventory(problem="it refuses its key" if member.key else "it wants a key")
        return found

    async def loaded(self, member: Member, inventory: Inventory) -> Entries:
        if inventory.ollama is not None:
            found = _entries((await self.ask(member, "/api/ps"))[1], "models")
        elif inventory.swaps:
            every = _entries((await self.ask(member, "/v1/models"))[1], "data")
            found = every and {k: each for k, each in every.items() if _is_loaded(each)}
        else:
            found = inventory.models
        if found is None:
            raise NoAnswer
        return found

    async def load(
        self, member: Member, inventory: Inventory, key: str, how: dict[str, Any], timeout: float
    ) -> float | None:
        """Have a model loaded, with no prompt. Gives the seconds that took, if the machine says."""
        body: dict[str, Any] = {"model": name_in(inventory.models[key])}
        if inventory.ollama is None:
            path = "/models/load"
        else:
            path = "/api/embed" if "input" in how else "/api/generate"
            body |= how | {"stream": False}
        status, content = await self._fetch(member, path, body, timeout)
        if status >= 300:
            raise NoAnswer
        (answer := Answer(0.0, b"")).feed(content)
        return answer.figures(0.0).load

    async def ask(self, member: Member, path: str, body: Any = None) -> tuple[int, dict[str, Any]]:
        """The status, and the answer if it is a JSON object and no error."""
        status, content = await self._fetch(member, path, body, self._timeout)
        if status >= 500 and status != 501:
            raise NoAnswer
        try:
            found = from_json(content, allow_inf_nan=False) if status == 200 else None
        except ValueError:
            found = None
        return status, found if isinstance(found, dict) else {}

    async def _fetch(
        self, member: Member, path: str, body: Any, timeout: float
    ) -> tuple[int, bytes]:
        try:
            async with self._http.request(
                "GET" if body is None else "POST",
                member.api_url + path,
                json=body,
                headers=member.credentials,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(timeout),
            ) as answer:
                content = bytearray()
                async for chunk in answer.content.iter_any():
                    content += chunk
                    if len(content) > _MOST_BYTES:
                        raise NoAnswer
                return answer.status, bytes(content)
        except (aiohttp.ClientError, TimeoutError):
            raise NoAnswer from None


def _entries(answer: dict[str, Any], key: str) -> Entries | None:
    if key not in answer or not isinstance(given := answer[key] or [], list):
        return None
    named = (each for each in given[:MAX_MODELS] if isinstance(each, dict) and name_in(each))
    return {model_key(name_in(each)): each for each in named}


def _is_loaded(entry: dict[str, Any]) -> bool:
    """As llama.cpp's router says."""
    status = entry.get("status")
    return isinstance(status, dict) and status.get("value") in ("loaded", "loading")
