"""The process that `warmup` starts. It compiles policies' hooks, and never the loops that call them.

Its arguments are heuristics, as DECISION:NAME.
"""

import gc
import sys

from fogline.compiled.functions import Hook
from fogline.study.entrants import HEURISTICS

if __name__ == "__main__":
    gc.disable()
    for decision, name in (pair.split(":") for pair in sys.argv[1:]):
        for part in vars(HEURISTICS[decision][name]).values():
            if isinstance(part, Hook):
                _ = part.address
