"""What `Dispatch` asks of whoever does its I/O."""

from enum import Enum, auto


class Order(Enum):
    """Each comes in a tuple, with what its comment lists."""

    WAKE = auto()  # member; answered by `woke` or `did_not_wake`
    UPLOAD = auto()  # job, member; answered by `uploaded`, `broke` or `abandon`
    RUN = auto()  # job, member; answered by `answered`, `erred`, `broke` or `abandon`
    LOAD = auto()  # member, a model's key; answered by `loaded`
    SURVEY = auto()  # member: ask soon what it has loaded
    HALT = auto()  # job: end its attempt, of which nothing more may be told
    RAISE = auto()  # job, the error for its caller
    RECORD = auto()  # a finished job, its member, the time, its run time at speed 1
    CHECK = auto()  # member, why: `fail` it unless it answers
    PASS_OVER = auto()  # member, why, seconds after which to try it again or None
