"""A policy of your own for each decision, beside the built-in ones."""

import numpy as np

import fogline
from fogline import kit


@fogline.placement_policy
def awake_first(fleet, task):
    """The earliest finish, but waking a machine counts as five seconds."""
    for machine in range(len(fleet.slots)):
        asleep = not kit.is_awake(fleet, machine)
        fleet.scores[machine] = kit.predicted_delay(fleet, machine, task) + 5 * asleep
    return kit.lowest(fleet, task)


def note_delay(fleet, task, delays):
    delays[task.machine] += 0.2 * (fleet.now - task.arrival - delays[task.machine])


@fogline.placement_policy(state=lambda fleet: np.zeros(len(fleet.slots)), finished=note_delay)
def quickest_lately(fleet, task, delays):
    """A score for each machine, from what it has learned. The lowest wins."""
    return delays * (1 + fleet.tasks / fleet.slots)


@fogline.lending_policy
def piecemeal(ledger, device):
    """Take what each lender can spare, in the order of the threshold rule."""
    lender = kit.next_lender(ledger, device, -1, 1)
    while lender >= 0 and ledger.devices[device].need:
        kit.lend(ledger, lender, device, ledger.devices[device].need)
        lender = kit.next_lender(ledger, device, lender, 1)
    return -1


if __name__ == "__main__":
    fogline.check_policy(awake_first)
    field = [awake_first, quickest_lately, piecemeal, "adaptive", "least-allocated", "lowest-first"]
    print(fogline.compare("city", field))
