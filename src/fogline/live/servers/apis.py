"""What fogline reads of OpenAI's and Ollama's requests and answers. It changes neither, and keeps no text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from fogline.errors import InputError

GENERATING = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/api/chat",
    "/api/generate",
)
EMBEDDING = ("/v1/embeddings", "/api/embed", "/api/embeddings")
LISTS = ("/v1/models", "/api/tags", "/api/ps", "/api/version")
MANAGING = ("pull", "push", "create", "copy", "delete", "blobs")  # under /api/

_BLOCK, _MOST_PIECES = 512, 2_000  # a prompt's characters in one piece; pieces that are compared
_PICTURE = 2_000  # characters that take about as long to read
# Ollama loads a model again if a request differs in one of these.
_LOAD_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap")
_TAIL = 4_096
_FIGURE = re.compile(
    rb'"(load_duration|prompt_eval_duration|eval_duration|eval_count|completion_tokens|output_tokens'
    rb'|prompt_ms|predicted_ms|predicted_n)": ?(\d{1,18}(?:\.\d{1,18})?)'
)
_END = re.compile(rb'data: \[DONE\]\s*$|"done": ?true|"response\.completed"')
_ERROR = re.compile(rb'(?m)^(data: )?\{"error": ?["{]')
_RESPONSE_ID = re.compile(rb'"id": ?"(resp[\w-]{1,200})"')


def is_api(path: str) -> bool:
    return path.startswith(("/api/", "/v1/models/")) or path in (*GENERATING, *EMBEDDING, *LISTS)


def error_body(path: str, status: int, message: str) -> dict[str, Any]:
    """As the API that was called words it. Under /v1/ a mistyped path may be fogline's own or OpenAI's."""
    if path.startswith("/api/"):
        return {"error": message}
    if not (is_api(path) or (status in (401, 403, 404) and path.startswith("/v1/"))):
        return {"detail": message}
    is_unknown = status == 404 and is_api(path)
    error = {
        "message": message,
        "type": "invalid_request_error" if status < 500 else "server_error",
        "param": "model" if is_unknown else None,
        "code": "model_not_found" if is_unknown else "invalid_api_key" if status == 401 else None,
    }
    return {"error": error} | ({} if is_api(path) else {"detail": message})


def model_key(name: str) -> str:
    """What the spellings of one model share, as Ollama has it."""
    return name.casefold().removesuffix(":latest")


@dataclass(slots=True)
class Request:
    model: str  # as its client spelled it, or empty
    is_embedding: bool = False
    size: int = 0  # the characters of its prompt
    most_tokens: float = float("inf")
    # A hash of each of the prompt's beginnings, with its size.
    prefixes: list[tuple[int, int]] = field(default_factory=list)
    follows: str = ""  # the id of a response that only its own machine knows
    loading: dict[str, Any] = field(default_factory=dict)  # what a load ahead has to repeat

    @property
    def unloads(self) -> bool:
        return self.loading.get("keep_alive") in (0, "0", "0s", "0m")


def read_request(path: str, body: bytes) -> Request:
    try:
        given = from_json(body)
    except ValueError as error:
        raise InputError(f"The body is not JSON: {error}.") from None
    if not isinstance(given, dict):
        raise InputError("The body must be a JSON object.")
    if not isinstance(model := given.get("model") or given.get("name") or "", str):
        raise InputError("model: must be a name.")
    request, options = Request(model, path in EMBEDDING), given.get("options")
    options = options if isinstance(options, dict) else {}
    if request.is_embedding:
        request.size = len(body) * bool(given.get("input") or given.get("prompt"))
    else:
        chain = hash(model_key(model))
        for piece, size in _pieces(given):
            chain, request.size = hash((chain, piece)), request.size + size
            request.prefixes.append((chain, request.size))
    limits = [given.get(f"max_{key}tokens") for key in ("", "completion_", "output_")]
    for limit in (*limits, options.get("num_predict")):
        if isinstance(limit, int) and limit > 0:
            request.most_tokens = min(request.most_tokens, limit)
    if isinstance(follows := given.get("previous_response_id"), str):
        request.follows = follows
    if kept := {key: options[key] for key in _LOAD_OPTIONS if isinstance(options.get(key), int)}:
        request.loading["options"] = kept
    if re.fullmatch(r"-?[\d.hms]{1,20}", str(given.get("keep_alive"))):
        request.loading["keep_alive"] = given["keep_alive"]
    return request


def _pieces(given: dict[str, Any]) -> Iterator[tuple[bytes | str, int]]:
    """A prompt in the order in which a server reads it, with each piece's size."""
    for key in ("tools", "system", "instructions", "messages", "input", "prompt"):
        value = given.get(key)
        if isinstance(value, str):
            starts = range(0, min(len(value), _BLOCK * _MOST_PIECES), _BLOCK)
            yield from ((block := value[at : at + _BLOCK], len(block)) for at in starts)
        elif isinstance(value, list):
            for each in value[:_MOST_PIECES]:
                yield (piece := to_json(each)), _size_of(each) or len(piece)


def _size_of(message: Any) -> int:
    """0 for what is no message. A picture counts for far less than its bytes."""
    content = message.get("content") if isinstance(message, dict) else None
    if isinstance(content, list):
        texts = (part.get("text") if isinstance(part, dict) else part for part in content[:100])
        return sum(len(text) if isinstance(text, str) else _PICTURE for text in texts)
    return (
        len(content) + 1 + _PICTURE * bool(message.get("images")) if isinstance(content, str) else 0
    )


class Answer:
    """Reads an answer's figures as it passes."""

    __slots__ = ("_lines", "_reads", "_tail", "first_at", "id")

    def __init__(self, now: float, first: bytes) -> None:
        self.first_at, self._tail, self._lines, self._reads = now, b"", 0, 0
        self.id = found[1].decode() if (found := _RESPONSE_ID.search(first, 0, _TAIL)) else ""

    def feed(self, chunk: bytes) -> None:
        self._tail = (
            self._tail[len(chunk) - _TAIL :] + chunk if len(chunk) < _TAIL else chunk[-_TAIL:]
        )
        self._lines += chunk.count(b"}\n")
        self._reads += 1

    @property
    def is_whole(self) -> bool:
        return bool(_END.search(self._tail))

    @property
    def has_error(self) -> bool:
        """A stream that fails says so in its last line."""
        return bool(_ERROR.search(self._tail))

    def figures(self, now: float) -> "Figures":
        said = {name.decode(): float(value) for name, value in _FIGURE.findall(self._tail)}
        counts = ("eval_count", "completion_tokens", "output_tokens", "predicted_n")
        found = Figures(next((said[name] for name in counts if name in said), self._lines))
        if "load_duration" in said:
            found.load = said["load_duration"] / 1e9
        if said.get("eval_duration"):
            found.reading = said.get("prompt_eval_duration", 0.0) / 1e9
            found.writing = said["eval_duration"] / 1e9
        elif said.get("predicted_ms"):
            found.reading, found.writing = (
                said.get("prompt_ms", 0.0) / 1e3,
                said["predicted_ms"] / 1e3,
            )
        elif self._reads > 3 and found.tokens > 1 and now - self.first_at > 2e-4 * found.tokens:
            found.writing = (now - self.first_at) * found.tokens / (found.tokens - 1)
        return found


@dataclass(slots=True)
class Figures:
    """An answer's tokens, and the seconds of each of its parts, where those can be told apart."""

    tokens: float
    load: float | None = None
    reading: float | None = None
    writing: float | None = None

    @property
    def timed(self) -> float | None:
        """Its run, as its machine has timed it."""
        return None if self.reading is None else self.reading + (self.writing or 0.0)
