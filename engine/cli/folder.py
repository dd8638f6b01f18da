"""A run's folder: claiming a new one, holding it against other processes, and its files' names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from engine.errors import ProblemError

PROBLEM, SETTINGS, SOLUTION = "problem.safetensors", "settings.json", "solution.safetensors"
LOGS, LOCK = "logs", ".lock"


def claim(target: str, out: Path | None) -> Path:
    """An empty folder that no other run has. Making `logs` in it is the atomic claim."""
    name = re.sub(r"[^\w.-]+", "-", Path(target).resolve().name.replace(".py", "")).strip("-.")
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        folder = out or Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        with _writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            if not any(folder.iterdir()):
                with suppress(FileExistsError):
                    (folder / LOGS).mkdir()
                    break
        if out:
            raise ProblemError(
                f"{out} is not empty, and a run is never overwritten. Choose another --out, or go "
                "on with that run by `engine resume`."
            )
    return folder


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """The system releases the lock when its process ends, however it ends."""
    with _writing(folder):
        (probe := folder / ".probe").touch()
        probe.unlink(missing_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise ProblemError(f"Another process is at work in {folder}; let it finish.") from None
    with lock:
        yield


def solution_in(run: Path) -> Path:
    """From a run's folder, or a saved solution's own path."""
    if run.is_dir() and not (run / SOLUTION).exists():
        mend = " Go on with `engine resume`." if (run / PROBLEM).exists() else ""
        raise ProblemError(f"{run} holds no {SOLUTION}.{mend}")
    return run / SOLUTION if run.is_dir() else run


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ProblemError(
            f"Cannot write to {folder}: {error.strerror}. A run needs a writable folder with room."
        ) from None
