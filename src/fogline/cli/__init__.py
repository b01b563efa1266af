"""The command line: parse, call the Python API, print.

Each command imports what it needs when it runs, so that --help answers at once.
"""

import gc
import os
import sys

from fogline.errors import InputError, printable


def main() -> None:
    # Nothing here calls BLAS, whose idle threads would spin on the cores that runs need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # importing Numba makes many objects and no garbage
    try:
        from fogline.cli import commands, live  # noqa: F401 (they add themselves to the app)
        from fogline.cli.app import app

        app()
    except InputError as error:
        print("\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("Out of memory. Run fewer tasks, or fewer at once with --threads 1.", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        _leave_interrupted()
    except SystemExit as stop:
        if stop.code == 130:
            _leave_interrupted()
        raise
    finally:
        gc.freeze()  # spares the last collection, a tenth of a second


def _leave_interrupted() -> None:
    """Drafts are gone by now. Do not wait for a thread that is in the middle of compiling."""
    print("Interrupted.", file=sys.stderr, flush=True)
    os._exit(130)
