"""A page's charts as SVG files, drawn without a browser."""

import html
import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fogline.errors import needs_extra
from fogline.files import whole_files
from fogline.report.page import Page

_MARK = "fogline, page "


def save_figures(page: Page, folder: Path) -> list[Path]:
    with needs_extra("svg"):
        import matplotlib
        from matplotlib.figure import Figure

    charts = page.charts()
    paths = [
        folder / f"{re.sub(r'[^a-z0-9]+', '-', title.lower()).strip('-')}.svg" for title in charts
    ]
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "fogline", "text.parse_math": False}
    with whole_files(*paths) as drafts, matplotlib.rc_context(style):
        for draft, chart in zip(drafts, charts.values(), strict=True):
            figure, drawn = (
                Figure((10 if chart.is_wide else 7, 4.2), layout="constrained"),
                io.BytesIO(),
            )
            _draw(figure.subplots(), chart.figure)
            figure.suptitle(chart.title)
            figure.savefig(
                drawn, format="svg", metadata={"Date": None, "Creator": _MARK + page.digest}
            )
            draft.write_bytes(drawn.getvalue())
    remove_other_figures(page, folder)
    return paths


def remove_other_figures(page: Page, folder: Path) -> None:
    """Those that fogline drew for another page. A figure that an editor has saved again is kept."""
    for path in folder.glob("*.svg"):
        with suppress(OSError), path.open("rb") as file:
            start = file.read(2000).decode(errors="replace")
            if _MARK in start and _MARK + page.digest not in start and _is_as_drawn(start):
                path.unlink()


def _is_as_drawn(start: str) -> bool:
    return start.startswith('<?xml version="1.0" encoding="utf-8" standalone="no"?>\n<!DOCTYPE')


def _draw(axes: Any, spec: dict[str, Any]) -> None:
    layout, left = spec["layout"], 0.0
    bars = [trace for trace in spec["data"] if trace["type"] == "bar"]
    for number, trace in enumerate(bars):
        widths, rows = np.nan_to_num(np.array(trace["x"], float)), np.arange(len(trace["y"]))
        look = {"color": trace["marker"]["color"], "label": html.unescape(trace["name"])}
        if "base" in trace:
            axes.barh(
                trace["y"],
                widths,
                0.8,
                trace["base"],
                ec=trace["marker"]["line"]["color"],
                lw=0.4,
                **look,
            )
            continue
        if layout.get("barmode") == "stack":
            axes.barh(rows, widths, 0.8, left, **look)
            left = left + widths
        else:
            axes.barh(
                rows - 0.4 + 0.8 * (number + 0.5) / len(bars), widths, 0.8 / len(bars), **look
            )
        axes.set_yticks(rows, map(html.unescape, trace["y"]))
    for trace in (each for each in spec["data"] if each["type"] == "scatter"):
        x = trace["x"] if layout["xaxis"].get("type") == "category" else np.array(trace["x"], float)
        errors = {
            f"{side}err": np.array(trace[f"error_{side}"]["array"], float)
            for side in "xy"
            if f"error_{side}" in trace
        }
        shape = "o" * ("markers" in trace["mode"]) + "-" * ("lines" in trace["mode"])
        colour = (trace.get("line") or trace["marker"])["color"]
        if "hovertext" in trace:
            _draw_places(axes, trace)
            continue
        axes.errorbar(
            x,
            np.array(trace["y"], float),
            fmt=shape,
            ms=4,
            lw=trace.get("line", {}).get("width"),
            color=colour,
            label=html.unescape(trace["name"]),
            **errors,
        )
    for side, line in (("x", axes.xaxis), ("y", axes.yaxis)):
        _style_axis(axes, side, line, layout[f"{side}axis"])
    axes.grid(color="#e8ecf0")
    axes.set_axisbelow(True)
    if spec["data"]:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")


def _draw_places(axes: Any, trace: dict[str, Any]) -> None:
    marker = trace["marker"]
    areas = np.square(np.array(marker["size"], float) * 0.75)
    axes.scatter(trace["x"], trace["y"], areas, marker["color"], label=trace["name"], zorder=3)
    for x, y, label in zip(trace["x"], trace["y"], trace.get("text", ()), strict=False):
        axes.annotate(
            html.unescape(label),
            (x, y),
            (0, 14),
            textcoords="offset points",
            ha="center",
            size="small",
        )


def _style_axis(axes: Any, side: str, line: Any, axis: dict[str, Any]) -> None:
    line.set_label_text(html.unescape(axis["title"]["text"]))
    if axis.get("type") == "log":
        axes.set(**{f"{side}scale": "log"})
        line.set_major_formatter("{x:g}")
        line.set_minor_formatter("")
    if "%" in axis.get("tickformat", ""):
        line.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    if "range" in axis:
        axes.set(**{f"{side}lim": axis["range"]})
    if "tickvals" in axis:
        line.set_ticks(axis["tickvals"], list(map(html.unescape, axis["ticktext"])))
    line.set_visible(axis.get("visible", True))
    if "scaleanchor" in axis:
        axes.set_aspect("equal", "datalim")
    line.set_inverted(axis.get("autorange") == "reversed")
