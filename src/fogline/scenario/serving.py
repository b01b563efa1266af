"""The schema of what only the live service uses, whichever half it runs."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from fogline.errors import quote
from fogline.scenario.fields import Bytes, Label, Name, Period, Section, Whole


def _web_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f'{quote(url)} is not an address like "http://10.0.0.5:11434".')
    if parts.query or parts.fragment or "@" in parts.netloc:
        raise ValueError("give a scheme, a host and perhaps a port and a path, and no more.")
    return url.rstrip("/")


def name_of(url: str) -> str:
    """For a machine that was given none: its host, and its port if it states one."""
    return re.split("[/?#]", url.partition("://")[2] or url)[0].rpartition("@")[2]


def machine_from(text: str) -> dict[str, Any]:
    """A scenario's entry for URL or NAME=URL. An address with no scheme is plain HTTP."""
    name, url = found.groups() if (found := re.fullmatch(r"([^=/]+)=(.*)", text)) else ("", text)
    url = url if "://" in url else f"http://{url}"
    return {"name": name or name_of(url), "url": url}


def _arguments(given: Any) -> Any:
    if isinstance(given, str):
        raise ValueError('no shell runs it, so write a list, like ["wakeonlan", "ADDRESS"].')
    return given


Url = Annotated[str, AfterValidator(_web_address)]
Command = Annotated[list[str], BeforeValidator(_arguments), Field(min_length=1)]
Count = Annotated[Whole, Field(ge=1)]


class Serve(Section):
    scheduler: Name | None = None
    patience: Period = 30.0
    tries: Count = 3
    health_timeout: Period = 2.0
    wake_timeout: Period = 180.0
    report_timeout: Period = 600.0
    wake_for: Label | None = None
    max_body: Bytes = 100e6
    max_held: Bytes = 1e9
    max_log: Annotated[Bytes, Field(ge=10_000)] = 100e6
    max_tasks: Count = 1_000
    max_placements: Annotated[Count, Field(le=10_000_000)] = 100_000


# No simulation reads these, and any may hold a password or a key, or say where one is.
_SECRET = re.compile(
    r"(mqtt|serve|(machines|fragments)\.[^.]+\.(url|health|key_file|wake|sleep))(\..*)?"
)


def is_secret(key: str) -> bool:
    """Whether the value of a dotted key must stay out of results."""
    return bool(_SECRET.fullmatch(re.sub(r"\[([^]]*)\]", r".\1", key)))


def without_secrets(value: Any, key: str = "") -> Any:
    """A scenario's document, or the value of one of its dotted keys, with no such value inside."""
    if isinstance(value, list):
        return [without_secrets(each, f"{key}.*") for each in value]
    if not isinstance(value, dict):
        return value
    keys = {name: f"{key}.{name}".lstrip(".") for name in value}
    return {
        name: without_secrets(each, keys[name])
        for name, each in value.items()
        if not is_secret(keys[name])
    }
