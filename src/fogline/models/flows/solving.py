"""Finding the max-min fair rates of the streams that a change reaches."""

import numpy as np

from fogline.compiled.functions import helper, routine
from fogline.compiled.queues import NONE
from fogline.models.flows.streams import FULL, Flows, Pipe, is_full, set_rate


@helper
def note_change(flows: Flows, number: int) -> None:
    """A stream has gained or lost a flow."""
    stream = flows.streams[number]
    stream.is_changed = True
    if stream.mark != flows.mark:
        stream.mark, flows.solved[flows.solved_count] = flows.mark, number
        flows.solved_count += 1


@helper
def take_in(flows: Flows, way: int) -> None:
    """Add all of a way's streams to those that are being solved."""
    flows.pipes[way].opened, hop = flows.mark, flows.pipes[way].head
    while hop != NONE:
        number = flows.hops[hop].stream
        if flows.streams[number].mark != flows.mark:
            flows.streams[number].mark, flows.solved[flows.solved_count] = flows.mark, number
            flows.solved_count += 1
        hop = flows.hops[hop].next


@routine
def solve(flows: Flows, now: float) -> None:
    """The other streams keep their rates. If one of them proves to have too much, it is taken in too."""
    while not _fill(flows, _gather(flows)):
        pass
    for number in flows.solved[: flows.solved_count]:
        stream = flows.streams[number]
        if stream.is_changed or abs(stream.new_rate - stream.rate) > 1e-12 * stream.rate:
            stream.is_changed = False
            set_rate(flows, now, number, stream.new_rate)
    flows.mark, flows.solved_count = flows.mark + 1, 0


@helper
def _gather(flows: Flows) -> int:
    """Follow full ways to all the streams that a change may reach. Gives how many ways those cross."""
    flows.gathering += 1
    at = count = 0
    while at < flows.solved_count:
        stream = flows.streams[flows.solved[at]]
        stream.new_rate, hop, at = -1.0 if stream.count else 0.0, stream.hop, at + 1
        while hop != NONE:
            number, hop = flows.hops[hop].way, flows.hops[hop].onward
            pipe, way = flows.pipes[number], flows.routes.ways[number]
            if pipe.mark != flows.gathering:
                pipe.mark, pipe.left, pipe.unfixed = flows.gathering, way.rate - way.used, 0
                flows.crossed[count], count = number, count + 1
                if way.transfers > stream.count and pipe.opened != flows.mark and is_full(way):
                    take_in(flows, number)
            pipe.left, pipe.unfixed = pipe.left + stream.load, pipe.unfixed + stream.count
    return count


@helper
def _fill(flows: Flows, count: int) -> bool:
    """Progressive filling: fix the streams of the ways with the least to give, and go on with the rest."""
    pipes, crossed = flows.pipes, flows.crossed
    while True:
        share, kept = np.inf, 0
        for at in range(count):
            pipe = pipes[crossed[at]]
            if pipe.unfixed:
                crossed[kept], kept, share = (
                    crossed[at],
                    kept + 1,
                    min(share, pipe.left / pipe.unfixed),
                )
        count, limit, share = kept, share + abs(share) * 1e-12, max(share, 0.0)
        if not count:
            return True
        for way in crossed[:count]:
            pipe = pipes[way]
            if pipe.unfixed and pipe.left / pipe.unfixed <= limit and not _fix(flows, pipe, share):
                take_in(flows, way)
                return False


@helper
def _fix(flows: Flows, full: Pipe, share: float) -> bool:
    """Gives False if a stream that is not being solved has more than that."""
    at = full.head
    while at != NONE:
        stream, at = flows.streams[flows.hops[at].stream], flows.hops[at].next
        if stream.mark != flows.mark:
            if stream.rate * FULL > share:
                return False
        elif stream.new_rate < 0:
            stream.new_rate, hop = share, stream.hop
            while hop != NONE:
                pipe, hop = flows.pipes[flows.hops[hop].way], flows.hops[hop].onward
                pipe.left, pipe.unfixed = (
                    pipe.left - share * stream.count,
                    pipe.unfixed - stream.count,
                )
    return True
