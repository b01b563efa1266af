"""A Gantt chart of one task that is a workflow, with its critical path marked."""

import polars as pl

from fogline.report import charts
from fogline.report.charts import axis, figure, short, text
from fogline.report.page import Chart, Section
from fogline.results.tasks import TaskResults

_MOST = 5_000  # steps that are drawn
_ORDINARY, _CRITICAL = "#8fb8d6", "#b3261e"


def workflow_sections(results: TaskResults) -> list[Section]:
    """For the policy with the least mean delay and, beside it, HEFT."""
    if results.step_log is None or results.step_log.is_empty():
        return []
    log = results.step_log.filter(pl.col("seed") == pl.col("seed").first())
    by_delay = results.summary.sort("mean_delay", nulls_last=True, maintain_order=True)["policy"]
    shown = [each for each in by_delay if each in log["policy"]]
    drawn = [
        _chart(policy, log.filter(policy=policy).filter(pl.col("task") == pl.col("task").min()))
        for policy in dict.fromkeys([shown[0], *["heft"] * ("heft" in shown)])
    ]
    lead = (
        "The first workflow of the first seed. Its critical path is the chain of steps in which each waited"
        " last for the one before."
    )
    return [Section("One workflow, step by step", lead, charts=drawn)]


def _chart(policy: str, steps: pl.DataFrame) -> Chart:
    caption = "A bar is a step's run. A line joins a critical step to the end of the one that it waited for."
    if not steps["critical"].any():
        caption = "A bar is a step's run. This task did not finish, so it has no critical path."
    if steps.height > _MOST:
        caption += (
            f" Of its {steps.height:,} steps, these are the critical and the longest {_MOST:,}."
        )
        steps = steps.top_k(_MOST, by=["critical", pl.col("finish") - pl.col("start"), "step"])
    times, born = pl.col("start", "finish", "ready"), steps["ready"].min()
    x, unit = charts.time_axis(steps["finish"] - born)
    steps, labels = _in_lanes(steps.with_columns((times - born) / unit))
    path = steps.filter("critical").sort("start", "finish")
    before = path["lane"].shift().fill_null(path["lane"])
    waits = {
        "type": "scatter",
        "mode": "lines",
        "name": "waiting on the critical path",
        "x": short(
            x for pair in zip(path["ready"], path["start"], strict=True) for x in (*pair, None)
        ),
        "y": [y for pair in zip(before, path["lane"], strict=True) for y in (*pair, None)],
        "line": {"color": _CRITICAL, "width": 1},
    }
    traces = [
        _bars(steps.filter(~pl.col("critical")), "step", _ORDINARY),
        _bars(path, "critical step", _CRITICAL),
        waits,
    ]
    y = axis(
        "", tickvals=list(labels.values()), ticktext=list(map(text, labels)), autorange="reversed"
    )
    drawn = figure(
        [each for each in traces if each["x"]], x | {"rangemode": "tozero"}, y, barmode="overlay"
    )
    return Chart(
        f"The steps of {steps['kind'][0] or 'a task'} under {policy}", caption, drawn, is_wide=True
    )


def _in_lanes(steps: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, float]]:
    """Steps that run side by side on a machine get a lane each. Also gives the middle of each machine's."""
    steps, lanes, middles, first = steps.sort("machine", "start", "finish"), list[int](), {}, 0
    for (machine,), own in steps.group_by("machine", maintain_order=True):
        free_at: list[float] = []
        for start, finish in own.select("start", "finish").rows():
            lane = next((n for n, time in enumerate(free_at) if time <= start), len(free_at))
            free_at[lane : lane + 1] = [finish]
            lanes.append(first + lane)
        middles[machine], first = first + (len(free_at) - 1) / 2, first + len(free_at)
    return steps.with_columns(lane=pl.Series(lanes)), middles


def _bars(steps: pl.DataFrame, name: str, colour: str) -> charts.Figure:
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "base": short(steps["start"]),
        "x": short(steps["finish"] - steps["start"]),
        "y": steps["lane"].to_list(),
        "width": 0.8,
        "hovertext": [
            text(" ".join(dict.fromkeys(names))) for names in steps.select("step", "name").rows()
        ],
        "hoverinfo": "text",
        "marker": {
            "color": colour,
            "line": {"color": "white" if colour == _ORDINARY else colour, "width": 0.5},
        },
    }
