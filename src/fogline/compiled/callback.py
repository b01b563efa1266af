"""How compiled code holds a function that a user wrote, compiled or not."""

from fogline.compiled.structs import Struct


class Callback(Struct):
    """Each address is that of a function of (subject, item, callback), as for a `Hook`."""

    entry: int = 0  # what to call; 0 if there is no such function
    plain: int = 0  # the same in Python, which can say what went wrong
    state: int = 0  # the address of the user's state
    fault: int = 0  # what the compiled function did wrong, for `plain` to report
    argument: float = 0.0
    result: float = 0.0
