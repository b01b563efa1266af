"""A page as one HTML file that opens offline."""

import base64
import gzip
from functools import cache
from importlib.resources import files
from pathlib import Path

import jinja2

from fogline import __version__
from fogline.report.page import Page


def render(page: Page) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(page=page, plotly=_packed_plotly(), version=__version__)


@cache
def _packed_plotly() -> str:
    """Plotly's script is 5 MB, and under half of that packed. The browser unpacks it."""
    script = files("plotly").joinpath("package_data", "plotly.min.js").read_bytes()
    return base64.b64encode(gzip.compress(script, compresslevel=1, mtime=0)).decode()
