"""Whether a file's rows run oldest first, newest first, or in no order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

CLEAR = (
    0.9  # of the steps from row to row; logs that several writers share are a little out of order
)


def direction(times: NDArray[Any], share: float = CLEAR) -> int:
    """1 if more than that share of the steps in time go forward, -1 if they go back, and else 0."""
    forward = np.count_nonzero(times[1:] > times[:-1])
    back = np.count_nonzero(times[1:] < times[:-1])
    return int(forward > share * (forward + back)) - int(back > share * (forward + back))
