"""A trained policy on disk: named arrays and a JSON header, in the safetensors format.

Loading one runs no code from it.
"""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import DTypeLike, NDArray

from fogline import __version__
from fogline.errors import InputError, quote
from fogline.files import note_input, whole_files

VERSION = 1
MAX_BYTES = 1_000_000_000
_KEY = "fogline-policy"


@dataclass(frozen=True)
class Trained:
    """What a policy has learned."""

    decision: str  # "placement" or "lending"
    policy: str
    settings: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    source: str = "the trained policy"  # for messages
    trained_on: tuple[tuple[str, int, int], ...] = ()  # of each log: its hash, and a range of rows

    @cached_property
    def digest(self) -> str:
        """The same for two only if they have learned the same."""
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        return hashlib.sha256(
            json.dumps(self.settings).encode() + safetensors.numpy.save(arrays)
        ).hexdigest()

    def save(self, path: str | os.PathLike[str]) -> None:
        header = {
            "version": VERSION,
            "written_by": __version__,
            "decision": self.decision,
            "policy": self.policy,
            "settings": self.settings,
            "trained_on": self.trained_on,
        }
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        if Path(path).is_file() and Path(path).stat().st_size and not _is_policy(Path(path)):
            raise InputError(f"{path}: exists and is not a policy file. Name another.")
        with whole_files(Path(path)) as (draft,):
            draft.write_bytes(safetensors.numpy.save(arrays, {_KEY: json.dumps(header)}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        note_input(Path(path))
        try:
            if Path(path).stat().st_size > MAX_BYTES:
                raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 10**6:,} MB.")
            with safetensors.safe_open(path, "numpy") as file:
                header = json.loads(file.metadata()[_KEY])
                if header["version"] != VERSION:
                    raise InputError(
                        f"{path}: is a policy file of version {quote(header['version'])}, and"
                        f" this fogline reads version {VERSION}. Upgrade fogline."
                    )
                names = file.keys()
                arrays = {name: file.get_tensor(name) for name in names}
            facts = str(header["decision"]), str(header["policy"]), dict(header["settings"])
            seen = tuple((str(a), int(b), int(c)) for a, b, c in header.get("trained_on", ()))
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror or error}.") from None
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError):
            raise InputError(f"{path}: is not a whole policy file from `fogline train`.") from None
        return cls(*facts, arrays, str(path), seen)

    def array(self, name: str, shape: tuple[int | None, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An array that compiled code may trust. None stands for any length."""
        found = self.arrays.get(name)
        if (
            found is None
            or (found.dtype, found.ndim) != (dtype, len(shape))
            or any(want not in (None, have) for want, have in zip(shape, found.shape, strict=True))
            or not np.isfinite(found).all()
        ):
            raise self.damaged(name)
        return found

    def damaged(self, what: str) -> InputError:
        return InputError(f"{self.source}: its {quote(what)} is missing or damaged. Train again.")


def _is_policy(path: Path) -> bool:
    with path.open("rb") as file:
        return _KEY.encode() in file.read(200)
