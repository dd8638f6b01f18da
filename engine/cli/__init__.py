"""The `engine` command. Each command imports what it needs, so that `--help` is instant."""

import gc
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from engine.errors import ProblemError

BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 2, 3, 130

app = typer.Typer(
    help="Solve differential equations stated in SymPy, with a known error or a clear refusal.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Target = Annotated[
    str, typer.Argument(help="A folder, a .py file, file.py:NAME, or a name from `engine list`.")
]
Values = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a parameter.")
]
DataFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Fit this file instead of the problem's own.")
]


@app.command()
def run(
    target: Target,
    values: Values = None,
    data: DataFile = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Read settings from a file.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            help="The relative error to reach [default: 1e-8 for an ODE, 1e-4 for a PDE]."
        ),
    ] = None,
    max_seconds: Annotated[
        float | None, typer.Option(help="Give up after this long [default: 300].")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="The same seed gives the same result [default: 0].")
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="auto, cpu or cuda[:n] [default: auto].")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder [default: a new one under runs/]."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the summary as one JSON object.")
    ] = False,
) -> None:
    """Solve a problem, and write the solution, its table and its figure to a new folder."""
    from engine.cli.inputs import read_settings, stated
    from engine.cli.runs import solve_into

    flags = {"tolerance": tolerance, "max_seconds": max_seconds, "seed": seed, "device": device}
    settings = read_settings(config, flags)
    solution, summary = solve_into(stated(target, values or [], data), settings, target, out)
    if as_json:
        print(json.dumps(summary))
    if not as_json or not solution.converged:
        print(
            f"{solution}\nWritten to {summary['run']}",
            file=sys.stdout if solution.converged else sys.stderr,
        )
    if not solution.converged:
        raise typer.Exit(NOT_CONVERGED)


@app.command("list")
def list_problems() -> None:
    """List the installed problems."""
    from engine.plugins import Registry

    registry = Registry.installed()
    width = max(map(len, registry.problems), default=0)
    for name, makers in sorted(registry.problems.items()):
        about = (next(iter(makers.values())).__doc__ or "").strip().partition("\n")[0]
        clash = f"error: offered by both {' and '.join(makers)}"
        print(f"{name:{width}}  {clash if len(makers) > 1 else about}".rstrip())
    for plugin, why in registry.broken.items():
        print(f"The plugin {plugin} is broken: {why}", file=sys.stderr)


@app.command()
def show(
    target: Target,
    values: Values = None,
    data: DataFile = None,
    draw: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw the region and each term's points."),
    ] = None,
) -> None:
    """Print the equations, conditions and terms as they were understood."""
    from engine.cli.inputs import stated
    from engine.compiler.passes import compile_problem
    from engine.compiler.printing import describe

    model = compile_problem(stated(target, values or [], data))
    print(describe(model))
    if draw:
        from engine.results.sketch import sketch

        if draw.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ProblemError(f"--draw {draw}: name a .png, .svg or .pdf file.")
        sketch(model).savefig(draw, dpi=130)


def main() -> None:
    # Importing torch and SymPy makes a million objects that live until exit. Sweeping them again
    # and again would take a fifth of a short run.
    gc.set_threshold(200_000, 20, 100)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app()
    except (ProblemError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()
