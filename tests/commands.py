"""Problem files for the command, and the command as a process of its own."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

DECAY = '''\
import engine, sympy as sp
t, k = sp.symbols("t k")
y = sp.Function("y")(t)
def decay(rate=2, **fields):
    """Exponential decay."""
    return engine.Problem(
        y.diff(t) + k * y, {t: (0, 1)}, parameters={k: rate},
        conditions=[engine.Condition(y - 1, at={t: 0})], exact={y: sp.exp(-k * t)}, **fields
    )
'''
PLAIN = DECAY + "problem = decay()\n"
HOOKED = DECAY + "@engine.hookimpl\ndef engine_problems():\n    return {'my-decay': decay}\n"
FITTED = DECAY + "problem = decay(engine.Unknown(), data=engine.Data('readings.csv', sigma=0.01))\n"


# The command, with checkpoints so frequent that a short run has many.
EAGER = "import engine.session, engine.cli; engine.session.INTERVAL = 0.02; engine.cli.main()"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def write_readings(path, rate):
    write(path, "t,y\n" + "".join(f"{k / 10},{np.exp(-rate * k / 10)}\n" for k in range(11)))


def started(*arguments, prelude="", **options):
    def reset():  # a shell may ignore it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-c", f"{prelude}\n{EAGER}", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, preexec_fn=reset, **pipes, **options)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)
