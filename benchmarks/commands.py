"""Running `mel-ray` as users do, with its time and peak memory."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

MEL_RAY = [sys.executable, "-m", "mel_ray"]


class Cost(NamedTuple):
    seconds: float
    peak_gib: float
    """Proportional set size of all its processes, which counts shared pages once."""


def measured(*command, checkout: Path | None = None) -> Cost:
    """With a `checkout`, that one's `mel_ray` is imported."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        list(map(str, command)), cwd=checkout, env=checkout and os.environ | {"PYTHONPATH": str(checkout)}
    )
    while True:
        try:
            # Reading the memory of a dozen processes takes CPU time from them, so a long command is asked less often.
            if process.wait(min(5, max(1, (time.perf_counter() - started) / 10))):
                raise SystemExit(f"Failed: {' '.join(map(str, command))}")
            return Cost(time.perf_counter() - started, peak / 2**30)
        except psutil.TimeoutExpired:
            with suppress(psutil.Error):
                peak = max(peak, sum(map(_memory, [process, *process.children(recursive=True)])))


def _memory(process: psutil.Process) -> int:
    return process.memory_full_info().pss


def mel_ray(*arguments, checkout: Path | None = None) -> Cost:
    return measured(*MEL_RAY, *arguments, checkout=checkout)


def evaluate(links: Path, gold: Path, *options: str) -> dict:
    return json.loads(subprocess.check_output([*MEL_RAY, "evaluate", links, "--gold", gold, "--json", *options]))
