"""The commands that run live."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fogline.cli.app import Scenario, Settings, app, overrides_of
from fogline.errors import InputError, needs_extra, printable
from fogline.files import read_text

if TYPE_CHECKING:
    from fogline.live.service.parts import Options

Port = Annotated[int, typer.Option(metavar="N", min=0, max=65_535, help="0 takes any free one.")]
Machines = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME=]URL", help="A model server. With these, no scenario is needed. Repeats."
    ),
]
Policies = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="As for compare, one for each half.  [default: adaptive]"),
]
Fragment = Annotated[
    str | None, typer.Option(metavar="NAME", help="The one that this node runs.  [default: all]")
]
TokenFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="[default: the variable FOGLINE_TOKEN]")
]


@app.command()
def serve(
    scenario: Scenario = None,
    machine: Machines = None,
    policy: Policies = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Port = 8470,
    state: Annotated[
        Path, typer.Option(metavar="DIR", help="For its logs, and what survives a restart.")
    ] = Path("fogline-state"),
    fragment: Fragment = None,
    token_file: TokenFile = None,
    client_token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A token that manages nothing.  [default: FOGLINE_CLIENT_TOKEN]"
        ),
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="Serve HTTPS.")] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="If the certificate's file lacks it.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what it would do to interfaces and machines.")
    ] = False,
    settings: Settings = None,
) -> None:
    """Run live: one address for model servers, other tasks, and lending bandwidth."""
    with needs_extra("live"):
        from fogline.live.service import server

    if tls_key and not tls_cert:
        raise InputError("--tls-key needs --tls-cert.")
    options = replace(
        _options(scenario, machine, policy, fragment, token_file, settings),
        state=state,
        dry_run=dry_run,
        client_token=_token("FOGLINE_CLIENT_TOKEN", client_token_file),
    )
    server.serve(options, server.Address(host, port, tls_cert, tls_key))


@app.command()
def check(
    scenario: Scenario = None,
    machine: Machines = None,
    policy: Policies = None,
    fragment: Fragment = None,
    token_file: TokenFile = None,
    settings: Settings = None,
) -> None:
    """Test a scenario and all that it names. It wakes and changes nothing."""
    with needs_extra("live"):
        from fogline.live.service.check import check

    import asyncio

    found = asyncio.run(check(_options(scenario, machine, policy, fragment, token_file, settings)))
    for each in found:
        words = f"{each.subject} {each.words}.".strip()
        print(printable(f"{'FAULT' if each.is_fault else 'ok':6}{words}"))
    raise typer.Exit(any(each.is_fault for each in found) * 1)


@app.command()
def demo(port: Port = 8470) -> None:
    """Watch it work: the live service with made-up model servers and cameras, and its dashboard."""
    with needs_extra("live"):
        from fogline.live.demo.run import run_demo

    run_demo(port)


def _options(
    scenario: str | None,
    machines: list[str] | None,
    policies: list[str] | None,
    fragment: str | None,
    token_file: Path | None,
    settings: list[str] | None,
) -> "Options":
    from fogline.live.placing.membership import take_keys
    from fogline.live.service.parts import Options
    from fogline.scenario.serving import machine_from

    return Options(
        scenario,
        policies or (),
        overrides_of(settings),
        fragment=fragment,
        token=_token("FOGLINE_TOKEN", token_file),
        machines=list(map(machine_from, machines or ())),
        keys=take_keys(),
    )


def _token(variable: str, file: Path | None) -> str | None:
    """Workers and commands that it starts do not inherit the variable."""
    token = os.environ.pop(variable, "").strip() or None
    if file and not (token := read_text(file, 10_000).strip()):
        raise InputError(f"{file}: holds no token.")
    return token
