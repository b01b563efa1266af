"""The command line's root, and the options that its commands share."""

import logging
import sys
from typing import Annotated, Any

import typer

import fogline
from fogline.errors import printable

app = typer.Typer(
    help="Try policies for the network's edge on your own traces, then run them live.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Scenario = Annotated[
    str | None,
    typer.Argument(help="A TOML file or a built-in's name.  [default: city]", metavar="[SCENARIO]"),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a dotted key of the scenario. Repeats."
    ),
]
Policies = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="A name, a trained file, my_file.py:name, a pair LENDING+PLACEMENT, or all. Repeats.",
    ),
]
Reward = Annotated[
    str | None, typer.Option(metavar="FILE.py:NAME", help="Your own reward, for dqn and tlrl.")
]
Svg = Annotated[
    bool, typer.Option("--svg", help="Also write each chart as SVG, beside the report.")
]
Seeds = Annotated[int, typer.Option(metavar="N", help="How many seeds to run.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="[default: one for each core]")]


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fogline {fogline.__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    logger = logging.getLogger("fogline")
    logger.handlers, logger.propagate = [_Notes()], False
    logger.setLevel(logging.INFO)


def overrides_of(settings: list[str] | None) -> dict[str, Any]:
    from fogline.scenario.loading import parse_override

    return dict(map(parse_override, settings or ()))
