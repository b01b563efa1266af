"""A page's tables and words in the terminal."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fogline.errors import printable
from fogline.report.page import Grid, Section


def show(sections: Iterable[Section], console: Console) -> None:
    for section in sections:
        if section.grid is None or section.is_detail:
            continue
        console.print(Text.assemble((section.title, "bold"), f": {printable(section.lead)}"))
        table = _table(section.grid)
        if section.grid.is_prose:
            console.print(table)
        else:  # A narrow terminal may wrap the lines, but must not cut a number short.
            table.width = console.measure(table, options=console.options.update_width(999)).maximum
            console.print(table, crop=False)
        for remark in section.remarks:
            console.print(Text(printable(remark)))
        console.print()


def _table(grid: Grid) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, leading=grid.is_prose)
    for column, header in enumerate(grid.headers):
        is_number = column and not grid.is_prose
        table.add_column(header, justify="right" if is_number else "left", overflow="fold")
    for row, cells in enumerate(grid.rows):
        styles = ("bold green" if (row, at) in grid.marked else "" for at in range(len(cells)))
        table.add_row(*map(Text, map(printable, cells), styles))
    return table
