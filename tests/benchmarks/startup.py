"""The whole command beside the imports that it cannot avoid."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import process

ENGINE = Path(sys.executable).with_name("engine")
COMMANDS = {
    'python -c "import torch, sympy"': [sys.executable, "-c", "import torch, sympy"],
    "engine run problems/oscillator": [ENGINE, "run", "problems/oscillator"],
    "engine --help": [ENGINE, "--help"],
}

with tempfile.TemporaryDirectory() as folder:
    for name, command in COMMANDS.items():
        runs = [process(*command, cwd=folder)[:2] for _ in range(5)]
        print("{:34} {:5.2f} s {:5.0f} MB".format(name, *np.median(runs, axis=0)))
