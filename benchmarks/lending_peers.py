"""`lowest-first` as a careful user would write it in SimPy. It measures what fogline does."""

import simpy


def in_simpy(city, spells):
    """`spells` holds each device's emergencies as (start, end), none of them overlapping."""
    env, count = simpy.Environment(), len(city.names)
    priority, extra, home = city.priority.tolist(), city.extra.tolist(), city.fragment.tolist()
    spare, lent, short = ((city.rate - city.floor) * city.lends).tolist(), [0] * count, [0] * count
    room, borrowed, busy, since = list(spare), [0] * count, [False] * count, [0.0] * count
    own = [[] for _ in city.fragments]
    for device in range(count):
        if city.lends[device] and city.group[device] >= 0:
            own[home[device]].append(device)
    listed = [[d for d in lenders if priority[d] == priority[lenders[0]]] for lenders in own]
    order = [
        [d for d in lenders if priority[d] < threshold]
        + sorted((d for other in others for d in listed[other]), key=priority.__getitem__)
        + [d for d in lenders if priority[d] >= threshold]
        for lenders, others, threshold in zip(own, city.neighbours, city.threshold, strict=True)
    ]
    sums = {"short": 0.0, "wanted": 0.0, "unserved": 0.0, "given": 0.0, "changes": 0}

    def update(device):
        if short[device]:
            sums["short"] += short[device] * (env.now - since[device])
            sums["unserved"] += env.now - since[device]
        since[device] = env.now
        if busy[device]:
            lacks = extra[device] + lent[device] - borrowed[device]
            short[device], spare[device] = max(min(lacks, extra[device]), 0), 0
        else:
            short[device], spare[device] = 0, room[device] - lent[device]

    def life(device):
        candidates = order[home[device]]
        for start, end in spells[device]:
            yield env.timeout(start - env.now)
            busy[device], spare[device], need = True, 0, extra[device] + lent[device]
            for lender in candidates:
                if spare[lender] >= need:
                    lent[lender] += need
                    borrowed[device] = need
                    spare[lender] -= need
                    break
            else:
                lender = None
            update(device)
            yield env.timeout(end - start)
            busy[device], borrowed[device] = False, 0
            sums["wanted"] += extra[device] * (end - start)
            update(device)
            if lender is not None:
                lent[lender] -= need
                sums["given"] += need * (end - start)
                sums["changes"] += 4
                update(lender)

    for device, some in enumerate(spells):
        if some:
            env.process(life(device))
    env.run()
    return {"unmet": sums["short"] / sums["wanted"], "rate_changes": sums["changes"]}
