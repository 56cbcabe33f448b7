"""Runs the command line as a user does."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
BLOCKMETER = [sys.executable, "-P", "-m", "blockmeter"]
EXAMPLES = ROOT / "examples/blocks.csv"


def one_core():
    return str(max(os.sched_getaffinity(0)))


def blockmeter(*arguments, status=0, env=None, **options):
    command = [*BLOCKMETER, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=120, **options)
    assert done.returncode == status, done.stderr
    return done


def refusal(*arguments, status=1, **options):
    """The one sentence with which a command fails."""
    done = blockmeter(*arguments, status=status, **options)
    assert done.stdout == ""
    [sentence] = done.stderr.splitlines()
    return sentence


@contextmanager
def serving(*arguments, env=None):
    """Yields the process of a `serve`, with its address as `.url`."""
    command = [*BLOCKMETER, "serve", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | (env or {})) as process:
        try:
            process.url = re.search(r"http://\S+", process.stdout.readline())[0]
            yield process
        finally:
            process.terminate()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found
