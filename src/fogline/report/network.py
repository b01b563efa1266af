"""The part of a report about a network: a map, where tasks ran, and what the links carried."""

import numpy as np
import polars as pl

from fogline.report import charts
from fogline.report.charts import Figure, axis, figure, short, text
from fogline.report.page import Chart, Grid, Section
from fogline.results.figures import Measure
from fogline.results.tasks import TaskResults
from fogline.scenario.network.plan import TIERS
from fogline.scenario.network.positions import Points
from fogline.scenario.network.topology import Topology
from fogline.units import written

_BANDS = (  # of use, each with its colour and width
    (0.0, 0.1, "#c5ccd4", 1.0),
    (0.1, 0.4, "#56b4e9", 2.0),
    (0.4, 0.7, "#e69f00", 3.0),
    (0.7, np.inf, "#d5301c", 4.5),
)
_LABELLED, _BUSIEST = 12, 10  # locations on the map, and links in the table
_WORTH_A_LABEL = 0.04  # a location's share of the tasks
_SHARE = Measure("", "", "%")
_CAUSES = {"lost_at_handover": "lost at a handover", "lost_out_of_range": "lost out of range"}


def network_sections(results: TaskResults) -> list[Section]:
    if (topology := results.topology) is None:
        return []
    ranked = results.summary.sort("mean_delay", maintain_order=True, nulls_last=True)
    links, best = results.by_link, ranked["policy"][0]
    busiest = links.sort("use", descending=True, maintain_order=True).group_by(
        "policy", maintain_order=True
    )
    first = dict(busiest.first().select("policy", "link").iter_rows())
    causes = {
        key: words for key, words in _CAUSES.items() if key in ranked.columns and ranked[key].sum()
    }
    rows = [
        [
            row["policy"],
            written(row["byte_hops"], ("B", "kB", "MB", "GB", "TB", "PB")),
            first.get(row["policy"], "none") if row["busiest_link"] else "none",
            *(_SHARE.write(row[key]) for key in ("busiest_link", *causes)),
        ]
        for row in ranked.iter_rows(named=True)
    ]
    grid = Grid(["policy", "bytes × hops", "busiest link", "its use", *causes.values()], rows)
    lead = (
        "A link's use is what it carried, as a share of what it could have. Each byte counts once"
        " for each link that it crossed."
    )
    shown = dict.fromkeys(
        [best, *(each for each in ranked["policy"] if each.endswith("adaptive"))][:2]
    )
    drawn = [*(_map(results, topology, links, policy) for policy in shown), _tiers(ranked)]
    top = busiest.head(_BUSIEST).filter(pl.col("use") > 0)
    details = [
        [link, policy, _SHARE.write(use)]
        for policy, link, use in top.select("policy", "link", "use").iter_rows()
    ]
    return [
        Section("The network", lead, grid, charts=drawn),
        Section(
            "By link",
            f"Each policy's {_BUSIEST} busiest; results.json has all.",
            Grid(["link", "policy", "use"], details),
            is_detail=True,
        ),
    ]


def _tiers(ranked: pl.DataFrame) -> Chart:
    keys = {"its own device": "ran_locally"} | {tier: f"ran_in_{tier}" for tier in TIERS}
    parts = {name: ranked[key] for name, key in keys.items() if key in ranked.columns}
    x, layout = (
        axis("share of tasks", tickformat=".0%"),
        {"barmode": "stack", "legend": {"traceorder": "normal"}},
    )
    drawn = figure(charts.bars(ranked["policy"].to_list(), parts), x, charts.names_axis(), **layout)
    return Chart(
        "Where tasks ran",
        "By tier. The policy with the lowest mean delay is first.",
        drawn,
        is_wide=True,
    )


def _map(results: TaskResults, topology: Topology, links: pl.DataFrame, policy: str) -> Chart:
    points, is_to_scale = _lay_out(topology)
    use = np.zeros(len(topology.link_names))
    np.maximum.at(use, topology.link, links.filter(policy=policy)["use"].to_numpy())
    ways = np.unique(topology.link, return_index=True)[1]
    traces: list[Figure] = []
    for low, high, colour, width in _BANDS:
        if len(within := ways[(low <= use) & (use < high)]):
            ends = np.stack(
                [
                    points[topology.tail[within]],
                    points[topology.head[within]],
                    points[within * 0] * np.nan,
                ],
                1,
            )
            name = f"links over {low:.0%} used" if high > 1 else f"links under {high:.0%} used"
            traces.append(
                _trace(name, ends.reshape(-1, 2), "lines", line={"color": colour, "width": width})
            )
    machines, ran = results.by_machine.filter(policy=policy), np.zeros(len(points))
    at = np.array([topology.find("at", name)[0] for name in machines["location"]])
    np.add.at(ran, at, machines["tasks"].to_numpy())
    shares, hosts = ran / max(ran.sum(), 1), np.unique(at)
    if len(others := np.setdiff1d(np.arange(len(points)), hosts)):
        names = [text(topology.names[n]) for n in others]
        traces.append(
            _trace(
                "no machine",
                points[others],
                "markers",
                marker={"color": "#7f8b98", "size": 4},
                hovertext=names,
            )
        )
    labels = [f"{text(topology.names[n])}: {shares[n]:.0%}" for n in hosts]
    rank = np.argsort(np.argsort(-shares[hosts], kind="stable"))
    is_labelled = (rank == 0) | (rank < _LABELLED) & (shares[hosts] >= _WORTH_A_LABEL)
    largest = 34 if len(hosts) <= 60 else 20
    marker = {
        "color": "#0072b2",
        "opacity": 0.8,
        "size": short(4 + largest * np.sqrt(shares[hosts] / max(shares.max(), 1e-9))),
    }
    shown = [label * bool(flag) for label, flag in zip(labels, is_labelled, strict=True)]
    traces.append(
        _trace(
            "machines",
            points[hosts],
            "markers+text",
            marker=marker,
            hovertext=labels,
            text=shown,
            textposition="top center",
        )
    )
    hidden = axis("", visible=False)
    caption = (
        "A circle grows with the tasks that ran there. A link has the colour of its busier way."
    )
    return Chart(
        f"The network under {policy}",
        caption
        + " Locations with no coordinates are placed by their links."
        * bool(np.isnan(topology.points).any()),
        figure(traces, hidden, hidden | ({"scaleanchor": "x"} if is_to_scale else {})),
        is_wide=True,
    )


def _trace(name: str, points: Points, mode: str, **look: object) -> Figure:
    hover = "text" if "hovertext" in look else "skip"
    return {
        "type": "scatter",
        "mode": mode,
        "name": name,
        "x": short(points[:, 0]),
        "y": short(points[:, 1]),
        "hoverinfo": hover,
        **look,
    }


def _lay_out(topology: Topology) -> tuple[Points, bool]:
    """By coordinates, with the others beside their neighbours; else as a tree. Gives whether it is to scale."""
    points, known = topology.points.copy(), ~np.isnan(topology.points[:, 0])
    if known.sum() < 2 or not np.ptp(points[known], axis=0).any():
        return _as_tree(topology), False
    points -= points[known].mean(axis=0)
    if topology.draft.is_in_degrees:
        points[:, 0] *= np.cos(np.radians(topology.points[known, 1].mean()))
    hops, step = (
        topology.hops_from(np.flatnonzero(known).tolist()),
        np.ptp(points[known], axis=0).max() / 8,
    )
    for number, location in enumerate(
        np.argsort(hops, kind="stable")[known.sum() + (hops < 0).sum() :]
    ):
        near = topology.tail[
            (topology.head == location) & (hops[topology.tail] == hops[location] - 1)
        ]
        points[location] = points[near].mean(axis=0) + step * np.array(
            [np.sin(2.4 * number) / 2, 1]
        )
    return np.nan_to_num(points), True


def _as_tree(topology: Topology) -> Points:
    """From the location that is nearest to all others, with each above the middle of those under it."""
    far = topology.hops_from([int(topology.hops_from([0]).argmax())])
    depth = topology.hops_from(
        [int(np.maximum(far, topology.hops_from([int(far.argmax())])).argmin())]
    ).clip(0)
    under: list[list[int]] = [[] for _ in depth]
    parents = {
        int(h): int(t)
        for t, h in zip(topology.tail[::-1], topology.head[::-1], strict=True)
        if depth[h] == depth[t] + 1
    }
    for location in sorted(parents):
        under[parents[location]].append(location)
    across, stack, leaves = (
        np.zeros(len(depth)),
        [n for n in range(len(depth)) if n not in parents],
        0,
    )
    while stack:
        stack += reversed(under[location := stack.pop()])
        across[location], leaves = leaves, leaves + (not under[location])
    for location in np.argsort(-depth, kind="stable").tolist():
        across[location] = across[under[location]].mean() if under[location] else across[location]
    return np.column_stack([across, -depth])
