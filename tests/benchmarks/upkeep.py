"""The share of a long run that goes to checkpoints and to logging."""

import tempfile
import time
from collections import Counter
from contextlib import chdir, suppress

from engine import NotConverged, solve
from engine.session import Session
from engine.training.observers import Board
from engine_problems.burgers import burgers
from engine_problems.oscillator import oscillator

SECONDS = 30
CASES = {
    "An ODE in 10,000 pieces": (oscillator().with_values({"nu": 28_000}), {}),
    "Burgers to 1e-13": (burgers(), {"tolerance": 1e-13}),
    "Adam on a small network": (oscillator(), {"stages": [{"optimizer": "adam", "steps": 10**6}]}),
}


def timed(name, function):
    def call(*arguments):
        begun = time.perf_counter()
        function(*arguments)
        spent[name] += time.perf_counter() - begun

    return call


spent = Counter()
Session._pulse, Board.observe = timed("checkpoints", Session._pulse), timed("log", Board.observe)
for title, (problem, options) in CASES.items():
    spent.clear()
    with tempfile.TemporaryDirectory() as folder, chdir(folder), suppress(NotConverged):
        begun = time.perf_counter()
        solve(problem, max_seconds=SECONDS, checkpoint="checkpoint", log_dir="logs", **options)
    whole = time.perf_counter() - begun
    print(
        f"{title}, {whole:.0f} s:", *(f"{k} {v / whole:.2%}" for k, v in spent.items()), flush=True
    )
