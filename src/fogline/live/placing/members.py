"""The machines of a live fleet, and the tasks that are on their way through it."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from fogline.scenario.placement import Machines
from fogline.scenario.schema import Scenario
from fogline.scenario.site import draw_figures

if TYPE_CHECKING:
    from fogline.live.servers.asking import Asking


class Way(Enum):
    """How a task gets to its machine."""

    ADVICE = "a client sends it"
    DASK = "a Dask worker"
    FORWARD = "a `url`"
    OPENAI = "OpenAI's API"
    OLLAMA = "Ollama's API"


KEY_PREFIX = "FOGLINE_KEY_"  # and a machine's name, as a variable of the environment
MODEL_WAYS = (Way.OPENAI, Way.OLLAMA)
UNKNOWN_BOOT = 30.0  # seconds, for a machine with a `url`, until its waking has been timed


class MachineFailed(Exception):
    """The machine is at fault, and not the task."""


class MachineErred(Exception):
    """The machine could not run this task, and another may."""


class StartAgain(Exception):
    """Nobody is at fault, but the task lacks an input, which whoever submitted it must see to."""


class Weighed(NamedTuple):
    """What a task's inputs add to the forecast, where some machines have them."""

    size: float  # the bytes that no machine has
    seconds: Sequence[float]  # for each machine, for the rest to get there
    bias: Sequence[float]  # and what the choice would cost other tasks, or gain them


class Turns:
    """Tasks that wait in order, but behind none that is less urgent."""

    def __init__(self) -> None:
        self._halves: tuple[OrderedDict[Job, None], ...] = (OrderedDict(), OrderedDict())

    def __len__(self) -> int:
        return len(self._halves[0]) + len(self._halves[1])

    def __iter__(self) -> Iterator["Job"]:
        return chain(*self._halves)

    def first(self) -> "Job | None":
        return next(iter(self._halves[0] or self._halves[1]), None)

    def add(self, job: "Job", is_first: bool = False) -> None:
        half = self._halves[not job.is_urgent]
        half[job] = None
        half.move_to_end(job, last=not is_first)

    def sort(self) -> None:
        """Oldest first."""
        for half in self._halves:
            for job in sorted(half, key=lambda job: job.since):
                half.move_to_end(job)

    def discard(self, job: "Job") -> None:
        self._halves[not job.is_urgent].pop(job, None)


@dataclass(eq=False)
class Member:
    name: str
    entry: Machines  # what the scenario says of it, or else the defaults
    slots: int = 1
    speed: float = 1.0
    bandwidth: float = 1e9
    boot: float = 0.0
    latency: float = 0.0
    declared_speed: float = 1.0
    key: str = field(default="", repr=False)
    is_declared: bool = False
    is_worker: bool = False
    is_up: bool = False
    is_draining: bool = False
    is_paused: bool = False  # by Dask, for want of memory or to retire it
    turnaround: float = 0.015  # seconds that Dask adds to a task there
    strikes: int = 0
    number: int = -1  # in the fleet
    awake: float = 0.0  # seconds, before the fleet last changed
    jobs: dict["Job", None] = field(default_factory=dict)  # in their order
    for_link: Turns = field(default_factory=Turns)
    sending: "Job | None" = None
    for_slot: Turns = field(default_factory=Turns)
    seated: dict["Job", None] = field(default_factory=dict)
    suspect: "Job | None" = None  # a seated task under which a machine has died before
    is_awake: bool = False  # known only of a machine that has a `wake` or `sleep` command
    is_waking: bool = False
    waking_since: float = 0.0
    is_dozing: bool = False  # its `sleep` command is running
    loading: str | None = None  # the key of a model that is being loaded ahead

    # Of a machine with a `url`.
    heard_at: float = 0.0
    is_doubted: bool = False  # a check of its health is overdue
    answers_when_busy: bool | None = None  # such checks; None until that is known

    @property
    def is_open(self) -> bool:
        return self.is_up and not (self.is_draining or self.is_paused)

    @property
    def is_always_on(self) -> bool:
        """So is a server that fogline has no command for, since it runs whether it is used or not."""
        return self.entry.always_on or bool(self.entry.url and not self.entry.wake)

    @property
    def is_ready(self) -> bool:
        return not self.entry.wake or (self.is_awake and not self.is_dozing)

    def has_room_for(self, job: "Job") -> bool:
        """A task whose machine has died under it runs alone, so that the blame finds the culprit."""
        if len(self.seated) >= self.slots or self.suspect:
            return False
        if job.way is Way.FORWARD:  # which cannot be sent twice
            return not self.is_doubted
        return not job.is_suspect or all(other.way is Way.ADVICE for other in self.seated)

    def forget(self, job: "Job") -> None:
        del self.jobs[job]
        if self.seated.pop(job, job):
            self.for_link.discard(job)
            self.for_slot.discard(job)
        self.sending = None if self.sending is job else self.sending
        self.suspect = None if self.suspect is job else self.suspect

    @property
    def url(self) -> str | None:
        return self.entry.url and self.entry.url.replace("{name}", self.name)

    @property
    def api_url(self) -> str:
        """Where a model server's paths begin. People often give OpenAI's base URL."""
        return (self.url or "").removesuffix("/v1")

    @property
    def credentials(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    @property
    def key_variable(self) -> str:
        return KEY_PREFIX + re.sub("[^A-Z0-9]", "_", self.name.upper())

    @property
    def key_hint(self) -> str:
        return f"Set {self.key_variable}, or give it a `key_file`."

    def command(self, words: Sequence[str]) -> list[str]:
        return [word.replace("{name}", self.name) for word in words]

    def serves(self, way: Way) -> bool:
        return way is Way.ADVICE or (self.is_worker if way is Way.DASK else bool(self.url))


class Verdict(Enum):
    DONE, TASK_ERRED, MACHINE_ERRED = range(3)


class Carrier(Protocol):
    """What takes one task to machines. Any call may raise `MachineFailed`."""

    may_repeat: bool  # nothing has happened yet that would happen twice

    @property
    def is_chained(self) -> bool:
        """Whether large data passes between it and other tasks."""
        return False

    def weigh(self, members: Sequence[Member], pace: float | None) -> Weighed | None:
        """Before it is placed. `pace` is its kind's run time at speed 1, if that is known."""
        return None

    async def upload(self, member: Member, makes_sure: bool) -> bool:
        """Send the input, and say whether that took a trip of its own from here, as it must to make sure.

        Only a Dask worker is sent its input before the run.
        """
        return False

    async def run(self, member: Member) -> Any: ...

    def judge(self, result: Any) -> Verdict: ...

    def let_go(self) -> None:
        """End an attempt, finished or not."""


class Stage(Enum):
    WAITING, UPLOADING, UPLOADED, RUNNING = range(4)


@dataclass(eq=False, slots=True)
class Job:
    way: Way
    kind: str
    size: float
    arrival: float
    deadline: float | None = None  # seconds after its arrival, if its device is in an emergency
    device: str = ""
    is_rushed: bool = False  # its client asks for it to go first
    carrier: Any = None  # a `Carrier`, unless its client sends it
    deaths: int = 0  # of machines, while it ran on them
    erred: list[Member] = field(default_factory=list)  # the machines that could not run it
    asking: "Asking | None" = None  # for a request to a model
    tries: int = 0
    was_withdrawn: bool = (
        False  # from a worker, so it is never again given to one ahead of its slot
    )
    machine: str = ""  # the name of the last that it was placed on
    outcome: str = ""  # as the log has it, once it has ended
    is_logged: bool = True  # a step under `serve` is not, since its whole task is
    chain_began: float = float("inf")  # the arrival of the first task whose result leads to it
    ran: float | None = None  # seconds, if its machine has timed it

    # Of its latest placing.
    member: Member | None = None
    ticket: int = -1
    passed_at: float = float("inf")  # when a later task first started before it
    placed_at: float = 0.0
    predicted: float = 0.0  # its delay
    starts_at: float = 0.0  # as predicted, until it has
    stage: Stage = Stage.WAITING
    is_ahead: bool = False  # its worker was given it before it had a slot
    upload_from: float = 0.0
    upload: float = 0.0  # seconds: expected, and then true
    measured: float = -1.0  # the same, if that says something about the link

    @property
    def since(self) -> float:
        return min(self.arrival, self.chain_began)

    @property
    def is_urgent(self) -> bool:
        """One that its client sends waits in its machine's own order, so it only has its deadline."""
        return bool(self.deadline or self.is_rushed) and self.way is not Way.ADVICE

    @property
    def is_suspect(self) -> bool:
        return self.deaths > 0 and self.way is Way.DASK


def declared_members(scenario: Scenario) -> list[Member]:
    if not any(entry.how_many for entry in scenario.machines):
        return []
    names = [name for entry in scenario.machines for name in entry.names]
    groups, speeds, links = (column.tolist() for column in draw_figures(scenario, 0))
    entries = [scenario.machines[group] for group in groups]
    return [
        Member(
            name,
            entry,
            entry.slots,
            speed,
            link,
            _boot_of(entry),
            entry.latency,
            speed,
            is_declared=True,
        )
        for name, entry, speed, link in zip(names, entries, speeds, links, strict=True)
    ]


def _boot_of(entry: Machines) -> float:
    is_unknown = entry.url and entry.wake and "boot" not in entry.model_fields_set
    return UNKNOWN_BOOT if is_unknown else entry.boot
