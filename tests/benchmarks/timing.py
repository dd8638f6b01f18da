"""Stopwatches that the benchmarks share."""

import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np


def median_time(action, repeats=3):
    """The median seconds that it takes, and its last result."""
    seconds = []
    for _ in range(repeats):
        begun = time.perf_counter()
        result = action()
        seconds.append(time.perf_counter() - begun)
    return statistics.median(seconds), result


def process(*command, **options):
    """Seconds, peak megabytes and standard output of a new process."""
    begun = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options)
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - begun, usage.ru_maxrss / 1024, output


def isolated(script, *arguments):
    """What a script prints last as JSON, with the peak memory of its process."""
    _, megabytes, output = process(sys.executable, script, *arguments)
    return json.loads(output.splitlines()[-1]) | {"megabytes": megabytes}


def relative_error(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
