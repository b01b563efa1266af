"""Dask's own worker command, which ends as soon as whoever started it does, however that ends."""

import os
import shutil
import sys
import threading


def _end_with_parent(pipe: int) -> None:
    os.read(pipe, 1)  # nothing is ever written, so this returns when the other end closes
    (folder,) = (
        word.partition("=")[2] for word in sys.argv if word.startswith("--local-directory=")
    )
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    from distributed.cli.dask_worker import main

    main()
