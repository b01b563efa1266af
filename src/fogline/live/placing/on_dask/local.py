"""A Dask cluster on loopback, whose workers are started again when they die.

They are plain commands and not forks or spawns, so a script needs no `__main__` guard. Whoever
can talk to Dask can run code in it, and every user of a host can reach loopback. So each connection
must show a key that is made for this one cluster, and kept in a folder that only its owner can read.
"""

import asyncio
import logging
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from pathlib import Path

import dask
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Scheduler, Security

from fogline.errors import InputError
from fogline.live.background import Background
from fogline.live.placing.on_dask import local_worker

MAX_WORKERS = 64
_HOST = "127.0.0.1"


@asynccontextmanager
async def local_cluster(slots: Mapping[str, int]) -> AsyncIterator[tuple[str, Security]]:
    """Start a worker for each name, and give the scheduler's address and the key to it."""
    if len(slots) > MAX_WORKERS:
        raise InputError(
            f"A local cluster has at most {MAX_WORKERS} workers, not {len(slots):,}. Name a Dask"
            " `scheduler`, or fewer machines."
        )
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    background = Background()
    with tempfile.TemporaryDirectory(prefix="fogline-") as folder:
        key = _new_key(Path(folder))
        files = {
            f"tls_{r}_{part}": key for r in ("client", "scheduler") for part in ("cert", "key")
        }
        security = Security(require_encryption=True, tls_ca_file=key, **files)
        # The scheduler stands still whenever this process does, and would then blame the workers.
        settings: dict[str, object] = {"http.routes": [], "worker-ttl": None}
        with dask.config.set({f"distributed.scheduler.{k}": v for k, v in settings.items()}):
            scheduler = Scheduler(
                protocol="tls",
                security=security,
                host=_HOST,
                port=0,
                dashboard_address=f"{_HOST}:0",
                dashboard=False,
                local_directory=folder,
            )
        async with scheduler:
            try:
                for name, threads in slots.items():
                    background.start(
                        _keep_running(scheduler.address, name, threads, key, 1 / len(slots))
                    )
                yield scheduler.address, security
            finally:
                await background.stop()


def _new_key(folder: Path) -> str:
    """A file with a key and its own certificate. Dask's `Security.temporary` would lapse in a year."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=fogline")
    dates = datetime(2000, 1, 1), datetime(9999, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    pem, path = serialization.Encoding.PEM, folder / "cluster.pem"
    path.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        + certificate.sign(key, hashes.SHA256()).public_bytes(pem)
    )
    return str(path)


async def _keep_running(scheduler: str, name: str, threads: int, key: str, memory: float) -> None:
    """Past about its share of the host's memory, a worker spills results to disk."""
    options = {
        "name": name,
        "nthreads": threads,
        "host": _HOST,
        "dashboard-address": f"{_HOST}:0",
        "memory-limit": memory,
        "death-timeout": 30,
        "local-directory": Path(key).parent,
        "protocol": "tls",
        **dict.fromkeys(("tls-ca-file", "tls-cert", "tls-key"), key),
    }
    line = [sys.executable, "-m", local_worker.__name__, scheduler, "--no-nanny"]
    line += ["--no-dashboard", *(f"--{name}={value}" for name, value in options.items())]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(os.path.abspath(each) for each in sys.path),  # noqa: PTH100
        "PYTHONUNBUFFERED": "1",
        "DASK_LOGGING__DISTRIBUTED": "critical",
        "DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "False",
        "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    }
    while True:
        # In a session of its own, Ctrl-C reaches only us, and we stop it in good order.
        process = await asyncio.create_subprocess_exec(
            *line, stdin=asyncio.subprocess.PIPE, env=environment, start_new_session=True
        )
        try:
            await process.wait()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        await asyncio.sleep(0.2)
