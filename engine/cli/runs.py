"""A run's folder, and what goes into it."""

import json
import re
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from shutil import rmtree
from typing import Any

from engine.api import solve
from engine.errors import NotConverged, ProblemError
from engine.results.solution import Solution
from engine.results.storage import write_atomically
from engine.results.summary import as_data
from engine.results.table import as_csv, columns
from engine.settings import Settings
from engine.statement.problem import Problem


def solve_into(
    problem: Problem, settings: Settings, target: str, out: Path | None
) -> tuple[Solution, dict[str, Any]]:
    new = out is None or not out.exists()
    folder = _claim(target, out)
    try:
        solution = solve(
            problem, **dict(settings) | {"log_dir": settings.log_dir or folder / "logs"}
        )
    except NotConverged as failure:
        solution = failure.solution
    except ProblemError:  # nothing was solved, so leave nothing behind
        rmtree(folder / "logs")
        with suppress(OSError):
            folder.rmdir() if new else None
        raise
    summary = as_data(solution) | {"run": str(folder)}
    solution.save(folder / "solution.safetensors")
    write_atomically(folder / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
    write_atomically(folder / "solution.csv", as_csv(columns(solution)).encode())
    write_atomically(folder / "solution.png", solution.png())
    return solution, summary


def _claim(target: str, out: Path | None) -> Path:
    """An empty folder that no other run has. Making `logs` in it is the atomic claim."""
    name = re.sub(r"[^\w.-]+", "-", Path(target).resolve().name.replace(".py", "")).strip("-.")
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        folder = out or Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):
            with suppress(FileExistsError):
                (folder / "logs").mkdir()
                break
        if out:
            raise ProblemError(
                f"{out} is not empty, and a run is never overwritten. Choose another --out."
            )
    return folder
