"""A user's functions, ready for one run: as callbacks, with their state and their errors."""

import ctypes
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from fogline.compiled.callback import Callback
from fogline.compiled.functions import Hook, call
from fogline.compiled.slices import Progress
from fogline.compiled.structs import Struct, struct_at
from fogline.errors import InputError, quote
from fogline.lending.books import Ledger
from fogline.lending.policies.base import Policy as LendingPolicy
from fogline.own.compiling import (
    CHOOSE_LENDER,
    CHOOSE_MACHINE,
    CHOOSE_SIDE,
    HEAR_FINISH,
    INVALID,
    MISANSWERED,
    SCORE_WAITER,
    Role,
    compile_for,
    reason,
)
from fogline.own.definition import Function, OwnPolicy, describe
from fogline.own.snapshot import Snapshot
from fogline.own.state import OwnState
from fogline.own.views import FleetView, LedgerView, TaskView, ViewType
from fogline.placement.fleet import Fleet, Task
from fogline.placement.policies.base import Policy as PlacementPolicy

_CHOSEN = "it was made so"
_PLAIN = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_log = logging.getLogger("fogline")
_compiled: dict[tuple[Any, ...], Any] = {}  # a C function and its snapshot, or why there is none
_compiling = threading.Lock()


class Callbacks(Struct):
    choose: Callback
    finished: Callback
    goes_next: Callback


def _finished(fleet: Fleet, task: Task, callbacks: Callbacks) -> None:
    call(callbacks.finished.entry, (fleet, task, callbacks.finished))


def _choose(fleet: Fleet, task: Task, callbacks: Callbacks) -> int:
    return call(callbacks.choose.entry, (fleet, task, callbacks.choose))


def _goes_next(fleet: Fleet, task: Task, callbacks: Callbacks) -> None:
    call(callbacks.goes_next.entry, (fleet, task, callbacks.goes_next))
    fleet.room.score = callbacks.goes_next.result


_CHOOSE, _FINISHED, _GOES_NEXT = Hook(_choose), Hook(_finished), Hook(_goes_next)


class Binding:
    """Holds all that its callbacks point to, so it must outlive the run."""

    def __init__(self, name: str, devices: list[str] | None = None) -> None:
        self.name, self._devices = name, devices
        self.why_plain: str | None = None
        self.runs_here: Callback | None = None
        self._error: InputError | None = None
        self._state: OwnState | None = None
        self._digests: list[str] = []
        self._callbacks: list[tuple[Callback, Any]] = []  # each with its plain C function
        self._shown: tuple[Struct | None, Any] = (None, None)  # the latest subject, and its view

    @property
    def proof(self) -> str | None:
        """The same for two bindings only if they behave alike. Plain Python has none."""
        state = [self._state.digest] if self._state else []
        return None if self.why_plain else " ".join([*self._digests, *state])

    def policy(self, own: OwnPolicy, subject: Fleet | Ledger) -> tuple[Any, Struct]:
        """The policy as a simulation takes it, and its state."""
        try:
            self._state = OwnState(own.state(self._view_of(subject))) if own.state else None
        except Exception as error:
            raise self._failure("could not make its state", error, own.state) from error
        if not own.compiled:
            self.why_plain = _CHOSEN
        elif self._state and not self._state.view:
            self.why_plain = "its state is not an array, or a dictionary of arrays and numbers"
        if own.decision == "lending":
            choose = self.callback(CHOOSE_LENDER, own.choose)
            return LendingPolicy(self.name, _hook(choose)), choose
        choose = self.callback(CHOOSE_MACHINE, own.choose)
        if own.runs_here:
            self.runs_here = self.callback(CHOOSE_SIDE, own.runs_here)
        if not (own.finished or own.goes_next):
            return PlacementPolicy(self.name, _hook(choose)), choose
        every = Callbacks(
            choose=choose,
            finished=self.callback(HEAR_FINISH, own.finished) if own.finished else choose,
            goes_next=self.callback(SCORE_WAITER, own.goes_next) if own.goes_next else choose,
        )
        finished, goes_next = (
            _FINISHED if own.finished else None,
            _GOES_NEXT if own.goes_next else None,
        )
        return PlacementPolicy(self.name, _CHOOSE, finished=finished, goes_next=goes_next), every

    def callback(self, role: Role, function: Function) -> Callback:
        """The functions of one binding share a state, so either all run compiled or none does."""
        plain = _PLAIN(lambda subject, item, _: self._call(role, function, callback, subject, item))
        callback: Callback = Callback(
            plain=ctypes.cast(plain, ctypes.c_void_p).value or 0,
            state=self._state.address if self._state else 0,
        )
        self._callbacks.append((callback, plain))
        if not self.why_plain:
            snapshot, state = Snapshot(function), self._state.view if self._state else None
            found = snapshot.refusal or _compile(role, snapshot, state)
            if isinstance(found, str):
                self.why_plain = found
            else:
                callback.entry = found[0].address
                self._digests.append(f"{role.expected}:{snapshot.digest}")
        for each, _ in self._callbacks if self.why_plain else ():
            each.entry = each.plain
        return callback

    def announce(self) -> None:
        if self.why_plain == _CHOSEN:
            _log.info(f"{self.name} runs as plain Python.")
        elif self.why_plain:
            _log.warning(
                f"{self.name} runs as plain Python, which is slower, because {self.why_plain}."
            )
        else:
            _log.info(f"{self.name} runs compiled.")

    def check(self, forgive: bool = False) -> None:
        """Raise the first failure. Unless it is forgiven, the functions are called no more."""
        if error := self._error:
            self._error = None if forgive else error
            raise error

    @contextmanager
    def watching(self, progress: Progress) -> Iterator[Progress]:
        """Gives a `progress` that stops the run once one of the functions has failed."""

        def checked(steps: int) -> None:
            self.check()
            progress(steps)

        try:
            yield checked
        finally:
            self.check()

    def _call(
        self, role: Role, function: Function, callback: Callback, address: int, item: Any
    ) -> int:
        """Run a function as plain Python: always, or to say why its compiled form has just failed."""
        if self._error:
            return -1
        subject, shown = struct_at(address), item
        if isinstance(subject, Fleet):
            tickets = np.asarray(subject.tickets)
            ticket = (item - tickets.ctypes.data) // tickets.itemsize
            item = tickets[ticket : ticket + 1].copy()[0]  # its row will serve another task
            shown = TaskView(item)
        more = [self._state.seen(is_plain=bool(self.why_plain))] if self._state else []
        more += [callback.argument] * role.has_argument
        where = partial(self._where, subject, item)
        try:
            answer = function(self._view_of(subject), shown, *more)
            taken = role.take(subject, item, answer, callback)
        except BaseException as error:
            if "read-only" in str(error):
                what = f"wrote into what it was shown {where()}. Change a copy instead"
            else:
                what = f"failed {where()}"
            self._error = self._failure(what, error, function)
            return -1
        if taken == INVALID:
            problem = f"gave {quote(answer)} {where()}. It must give {role.expected}."
        elif callback.fault == MISANSWERED:
            problem = f"gave a bad answer {where()}. It must give {role.expected}."
        elif callback.fault:
            problem = f"raised an exception {where()}. To see which, pass compiled=False."
        else:
            return taken
        self._error = InputError(f"{self.name} {problem}")
        return -1

    def _view_of(self, subject: Any) -> Any:
        if self._shown[0] is not subject:
            self._shown = (
                subject,
                (FleetView if isinstance(subject, Fleet) else LedgerView)(subject),
            )
        return self._shown[1]

    def _where(self, subject: Any, item: Any) -> str:
        if self._devices is not None:
            return f"for the emergency of {quote(self._devices[item])} at {subject.now:g} s"
        return f"for task {item.number}"

    def _failure(self, what: str, error: BaseException, function: Any) -> InputError:
        file = getattr(getattr(function, "__code__", None), "co_filename", None)
        failure = InputError(f"{self.name} {what}: {describe(error, file)}")
        failure.__cause__ = error
        return failure


def _hook(callback: Callback) -> Any:
    return SimpleNamespace(address=callback.entry)


def _compile(role: Role, snapshot: Snapshot, state: ViewType | None) -> Any:
    key = (role, state, snapshot.digest)
    with _compiling:
        if key not in _compiled:
            try:
                _compiled[key] = (
                    compile_for(role, snapshot.function, state),
                    snapshot,
                )
            except Exception as error:  # Numba has no one class for all that it cannot do
                _compiled[key] = f"Numba cannot compile it: {reason(error)}"
        return _compiled[key]
