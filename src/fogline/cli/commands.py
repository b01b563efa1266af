"""The commands that simulate."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fogline
from fogline.cli.app import (
    Policies,
    Reward,
    Scenario,
    Seeds,
    Settings,
    Svg,
    Threads,
    app,
    overrides_of,
)
from fogline.errors import InputError
from fogline.files import check_writable, noting_inputs, whole_files

if TYPE_CHECKING:
    from fogline.report.page import Page


@app.command()
def compare(
    scenario: Scenario = None,
    policy: Policies = None,
    seeds: Seeds = 5,
    settings: Settings = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the report, summary and logs here.")
    ] = None,
    svg: Svg = False,
    reward: Reward = None,
    threads: Threads = None,
) -> None:
    """Run policies side by side: a table and an HTML report."""
    report = out / "report.html" if out else Path("fogline-report.html")
    outputs = [report] * (not as_json)
    if out:
        from fogline.report.folder import check_folder

        outputs = check_folder(out, "comparison")
    elif outputs:
        check_writable(report)
    options: dict[str, Any] = {
        "seeds": seeds,
        "threads": threads,
        "reward": reward,
        "progress": True,
    }
    with noting_inputs(outputs):
        result = fogline.compare(
            scenario, policy, set=overrides_of(settings), log=bool(out), **options
        )
    if as_json:
        print(json.dumps(result.to_json(), indent=1), flush=True)
    else:
        _show(result.page())
    if out:
        result.save(out)
    elif not as_json:
        result.write_report(report)
    if svg:
        result.save_figures(out / "figures" if out else "fogline-figures")
    if not as_json:
        print(f"Report: {report}")


@app.command()
def init(
    file: Annotated[Path, typer.Argument(metavar="[FILE]")] = Path("scenario.toml"),
) -> None:
    """Write a commented scenario to start from."""
    if file.exists():
        raise InputError(f"{file}: already exists. Name another file.")
    with whole_files(file) as (draft,):
        draft.write_bytes(
            (Path(fogline.__file__).parent / "scenario/builtin/city.toml").read_bytes()
        )
    print(f"Wrote {file}. Edit it, then run: fogline compare {file}")


@app.command()
def train(
    scenario: Scenario = None,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="A policy that learns.  [default: adaptive]")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N")] = 0,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: NAME.policy]")] = None,
    reward: Reward = None,
) -> None:
    """Train a policy, and save it for --policy FILE."""
    check_writable(out or Path("trained.policy"))
    trained = fogline.train(
        scenario, policy, seed=seed, set=overrides_of(settings), reward=reward, progress=True
    )
    if out is None:  # an earlier training is kept, unless the user names its file
        names = (
            Path(f"{trained.policy}{f'-{n}' if n > 1 else ''}.policy") for n in range(1, 10**6)
        )
        out = next(name for name in names if not name.exists())
    trained.save(out)
    print(f"Saved {out}. Use it with: fogline compare {scenario or 'city'} --policy {out}")


@app.command()
def sweep(
    vary: Annotated[
        list[str], typer.Option(metavar="KEY=A,B,...", help="The values of a dotted key. Repeats.")
    ],
    scenario: Scenario = None,
    policy: Policies = None,
    seeds: Seeds = 5,
    settings: Settings = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Finished runs in it are reused.")
    ] = Path("fogline-sweep"),
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")
    ] = None,
    svg: Svg = False,
    threads: Threads = None,
) -> None:
    """Compare policies over a grid of scenarios: one table and a report."""
    from fogline.scenario.loading import parse_values

    options: dict[str, Any] = {
        "seeds": seeds,
        "out": out,
        "scheduler": scheduler,
        "threads": threads,
        "progress": True,
    }
    result = fogline.sweep(
        scenario, dict(map(parse_values, vary)), policy, set=overrides_of(settings), **options
    )
    _show(result.page())
    if svg:
        result.save_figures(out / "figures")
    print(f"Table: {out / 'sweep.parquet'}\nReport: {out / 'report.html'}")


@app.command()
def export(
    scenario: Scenario = None,
    tasks: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv or .parquet file.")
    ] = None,
    emergencies: Annotated[Path | None, typer.Option(metavar="FILE", help="Likewise.")] = None,
    seed: Annotated[int, typer.Option(metavar="N")] = 0,
    settings: Settings = None,
) -> None:
    """Write the tasks or emergencies of one seed as a trace."""
    from fogline.study.exporting import write_trace

    if not (tasks or emergencies):
        raise InputError("Name a file to write, with --tasks or --emergencies.")
    for path, table in ((tasks, fogline.tasks), (emergencies, fogline.emergencies)):
        if path:
            write_trace(table(scenario, seed=seed, set=overrides_of(settings)), path)
            print(f"Wrote {path}")


@app.command()
def reproduce(
    paper: Annotated[str, typer.Argument(help="offloading or cooperation", metavar="PAPER")],
    seeds: Seeds = 10,
    settings: Settings = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the claims as JSON.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write report.html here.")] = None,
    threads: Threads = None,
) -> None:
    """Redraw a paper's figures, and mark each claim reproduced or not."""
    from fogline.report.folder import check_folder

    report = check_folder(out, "reproduction")[0] if out else Path(f"fogline-{paper}.html")
    check_writable(report)
    overrides = overrides_of(settings)
    result = fogline.reproduce(paper, seeds=seeds, set=overrides, threads=threads, progress=True)
    result.write_report(report)
    if as_json:
        print(
            json.dumps(
                {"claims": list(map(vars, result.claims)), "changes": result.changes}, indent=1
            )
        )
    else:
        _show(result.page())
        print(f"Report: {report}")


def _show(page: "Page") -> None:
    from rich.console import Console

    from fogline.report.terminal import show

    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    show(page.sections, Console(highlight=False))
