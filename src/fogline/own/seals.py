"""Noticing that a user's function has written into the fleet or the ledger.

Compiled code has no read-only rows, so a seal is taken before and after each of a run's first calls.
"""

from fogline.compiled.functions import kernel
from fogline.lending.books import NONE, Ledger
from fogline.lending.ledger import rate_of, spare_of
from fogline.placement.fleet import Fleet, Task


@kernel
def seal_fleet(fleet: Fleet, task: Task) -> float:
    """A number that nothing in `kit` changes."""
    seal = fleet.now + task.size + task.estimate + task.arrival + task.kind + task.number
    for machine in range(len(fleet.slots)):
        figures = fleet.speed[machine] + fleet.boot[machine] + fleet.latency[machine]
        figures += (
            fleet.bandwidth[machine] / 1e6
            + fleet.slowness[machine]
            + 1e6 * fleet.seconds_per_byte[machine]
        )
        seal += (figures + fleet.tasks[machine] + 3 * fleet.slots[machine]) * (machine + 1)
    return seal


@kernel
def seal_ledger(ledger: Ledger, asking: int) -> float:
    """Loans change none of this: each term is fixed, or is zero while the books agree."""
    seal = 0
    for number in range(len(ledger.devices)):
        device = ledger.devices[number]
        need = max(device.rate + device.extra - rate_of(device), 0) * (device.place != NONE)
        seal += (
            device.rate
            + 3 * device.floor
            + 5 * device.extra
            + device.priority
            + ledger.priority[number]
        )
        seal += (
            device.lent
            - device.borrowed
            + abs(device.need - need)
            + abs(ledger.spare[number] - spare_of(device))
        )
    return seal + ledger.now
