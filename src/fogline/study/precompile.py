"""The process that `warmup` starts. It compiles policies, given as DECISION:NAME, by running each."""

import gc
import sys

from fogline.scenario.loading import BUILT_IN
from fogline.study.comparison import compare

_TINY = {
    "placement": ("offloading-paper", {"tasks.count": 10}),
    "joint": ("city", {"tasks.count": 10, "emergencies.duration": 600}),
    "lending": ("factory", {"emergencies.duration": 600, "lending.learning.train_emergencies": 10}),
}


if __name__ == "__main__":
    gc.disable()
    for pair in sys.argv[1:]:
        decision, name = pair.split(":")
        scenario, changes = _TINY[decision]
        compare(BUILT_IN[scenario], name, seeds=1, set=changes, threads=1)
