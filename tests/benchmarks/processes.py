"""One process beside two under torchrun, by the solve's own seconds."""

import json
import os
import sys
import tempfile

from timing import process

TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", "2"]
WAYS = {"one thread": ([], "1"), "two threads": ([], "2"), "two processes": (TORCHRUN, "1")}

with tempfile.TemporaryDirectory() as folder:
    for name, (launcher, threads) in WAYS.items():
        command = [sys.executable, *launcher, "-m", "engine", "run", "cavity", "--json"]
        output = process(*command, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": threads})[2]
        print(f"{name}: {json.loads(output)['seconds']:.1f} s")
