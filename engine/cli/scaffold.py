"""`engine new`: a folder that is a plugin package, from the files in `template`."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

from engine.errors import ProblemError
from engine.plugins import Registry


def scaffold(folder: Path) -> str:
    """Returns what to do next."""
    name = folder.name
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]{0,60}[A-Za-z0-9])?", name):
        raise ProblemError(
            f"{name!r} cannot name a package. Start with a letter; use letters, digits, - and _."
        )
    if name in Registry().offers("problem"):
        raise ProblemError(f"An installed plugin already offers {name}; choose another name.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise ProblemError(f"{folder} exists, and is never overwritten; choose another name.")
    folder.mkdir(parents=True, exist_ok=True)
    words = {"name": name, "package": f"{name.replace('-', '_').lower()}_problem"}
    for template in (files("engine.cli") / "template").iterdir():
        text = Template(template.read_text("utf-8")).substitute(words)
        (folder / template.name.removesuffix(".txt")).write_text(text, "utf-8")
    path = folder if folder.is_absolute() else f"./{folder}"
    return (
        f"Wrote {folder}. State your equations in {folder / 'problem.py'}, then:\n"
        f"  engine run {folder}\n  pytest {folder}\n  pip install {path}"
    )
