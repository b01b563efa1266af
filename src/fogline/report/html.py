"""A page as one HTML file that opens offline."""

import base64
import gzip
import json
from functools import cache
from importlib.resources import files
from pathlib import Path

import jinja2

from fogline import __version__
from fogline.report.page import Page

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(page: Page) -> str:
    about = json.dumps(page.about, indent=1, ensure_ascii=False)[:200_000]
    return _TEMPLATES.get_template("page.html").render(
        page=page, plotly=_packed_plotly(), version=__version__, about=about
    )


def render_tables(page: Page) -> str:
    """The tables and verdicts alone, for a notebook."""
    return _TEMPLATES.get_template("tables.html").render(
        sections=page.sections, readings=page.readings
    )


@cache
def _packed_plotly() -> str:
    """Plotly's script is 5 MB, and under half of that packed. The browser unpacks it."""
    script = files("plotly").joinpath("package_data", "plotly.min.js").read_bytes()
    return base64.b64encode(gzip.compress(script, compresslevel=1, mtime=0)).decode()
