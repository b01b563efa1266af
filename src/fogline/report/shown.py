"""What any result with a page can do: write it, export its figures, and show in a notebook."""

import io
import os
from pathlib import Path
from typing import Any

from rich.console import Console

from fogline.errors import printable
from fogline.files import check_apart, whole_files
from fogline.report import svg
from fogline.report.html import render, render_tables
from fogline.report.page import Page
from fogline.report.terminal import show


class Shown:
    inputs: frozenset[Path] = frozenset()
    """The files that it was made from, which it never replaces."""

    def page(self) -> Page:
        raise NotImplementedError

    def write_report(self, path: str | os.PathLike[str]) -> None:
        check_apart([Path(path)], self.inputs)
        with whole_files(Path(path)) as (draft,):
            draft.write_bytes(render(self.page()).encode())

    def figures(self) -> dict[str, Any]:
        """The report's charts by their titles, as Plotly figures to show or to change."""
        from plotly.graph_objects import Figure

        charts = self.page().charts().items()
        return {
            title: Figure(chart.figure, skip_invalid=True).update_layout(template="plotly_white")
            for title, chart in charts
        }

    def save_figures(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write each chart as SVG."""
        return svg.save_figures(self.page(), Path(folder))

    def __repr__(self) -> str:
        text, page = io.StringIO(), self.page()
        text.writelines(f"{printable(reading)}\n" for reading in page.readings)
        show(
            page.sections,
            Console(file=text, width=100, color_system=None, force_jupyter=False),
        )
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        return render_tables(self.page())
