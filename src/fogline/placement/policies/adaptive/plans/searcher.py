"""The state of the search, and the weights of its costs."""

import numpy as np

from fogline.compiled.structs import Floats, Ints, Row, Rows, Small, Struct, rows
from fogline.placement.fleet import NONE
from fogline.placement.plans.lister import Lister, new_lister
from fogline.scenario.site import Site


class Choice(Row):
    key: float
    start: float
    end: float
    place: Small
    order: Small
    after: Small


class Searcher(Struct):
    lister: Lister
    awake_costs: Floats
    price: float = 0.0
    best: Rows[Choice]  # for each step of the run that is being planned
    cost: float = 0.0  # of that
    path: Ints  # its critical one
    path_length: int = 0
    free: Ints  # the steps that are yet to be placed
    free_count: int = 0
    rank: float = 0.0
    noise: float = 0.0  # the σ by which run times have proved to be out
    samples: int = 0  # of those, with which each plan is rehearsed besides
    salt: int = 0  # that draws them
    remembered: Rows[Choice]  # the latest first plan of each kind
    firsts: Ints  # where each kind's begins
    queues: Floats  # for each machine, how often other tasks had its slots, in the fading mean

    # Its effort is counted in the steps and reads that it rehearses, so it does not depend on the clock.
    credit: float = 1.5e6
    allowance: float = 120.0  # the rehearsals that each task adds to it
    most_samples: int = 6
    others: int = 4  # runs that are rehearsed together
    surprise: float = 0.15  # of the time that is left, by which a step must be out for a new plan
    crowding: float = 0.5  # the weight of what a plan costs other tasks on links
    queueing: float = 0.3  # and in slots


def new_searcher(site: Site, awake_costs: Floats) -> Searcher:
    steps = np.zeros(len(site.kinds.names), np.int64)
    for kind, workflow in site.kinds.workflows.items():
        steps[kind] = len(workflow.runtimes)
    return Searcher(
        lister=new_lister(site),
        awake_costs=awake_costs,
        best=rows(Choice, steps.max()),
        path=np.zeros(steps.max(), np.int64),
        free=np.zeros(steps.max(), np.int64),
        remembered=rows(Choice, steps.sum(), place=NONE),
        firsts=steps.cumsum() - steps,
        queues=np.zeros(len(site.names)),
    )
