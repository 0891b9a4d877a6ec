"""Killing a run again and again, and comparing its end with an undisturbed one's. A benchmark does it at length."""

import csv
import logging
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from toolbox.engine.work_dir import WorkDir


def start(data, folder, *options, processes=1, prefix=(), **variables):
    arguments = ["train", "configs/demo.py", "--data", data, "--work-dir", folder, "--device", "cpu", "--auto-resume"]
    arguments += ["--gpus", processes, "--cfg-options", "data.input_size=64", "data.samples_per_gpu=2"]
    arguments += ["precision=fp32", "report=None", "log_config.interval=2", *options]
    command = [*prefix, sys.executable, "-u", "-m", "toolbox", *map(str, arguments)]
    variables = os.environ | {"OMP_NUM_THREADS": "1"} | variables  # sums repeat only at the same number of threads
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=variables)


def read_until(process, word):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if word in line:
            return "".join(lines)
    raise AssertionError(f"The run ended without saying {word!r}:\n{''.join(lines)}")


def finish(process, code=0):
    output = process.stdout.read()
    assert process.wait(120) == code, output
    return output


def survivors(family, seconds):
    """Those that have not ended after so long."""
    deadline = time.monotonic() + seconds
    while (alive := [process for process in family if _is_alive(process)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    return alive


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def outcome(folder):
    """The final weights as bytes, and results.csv without its seconds."""
    last, best = (torch.load(Path(folder) / f"weights/{name}.pt", weights_only=True) for name in ("last", "best"))
    parts = (last["weights"], last["training"]["model"], best["weights"])
    rows = csv.DictReader((Path(folder) / "results.csv").read_text().splitlines())
    return [tensor.numpy().tobytes() for part in parts for tensor in part.values()], [
        row | {"seconds": 0} for row in rows
    ]


def curve(folder):
    logging.getLogger("tensorboard").setLevel("ERROR")
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return [(event.step, event.value) for event in events.Scalars("train/loss")]


def soak(data, folder, kills, epochs, processes, seed=0):
    """Returns how many of the kills came while a checkpoint was being written."""
    rng, options = random.Random(seed), [f"runner.max_epochs={epochs}", "checkpoint_config.iters=3"]
    finish(start(data, folder / "whole", *options, "data.workers_per_gpu=0", processes=processes))
    killed, torn = WorkDir(folder / "killed"), 0
    for number in range(kills + 1):
        latest = killed.latest()
        run = start(data, killed.path, *options, f"data.workers_per_gpu={number % 3}", processes=processes)
        said = read_until(run, "Work directory")
        assert (f"Resuming from {latest}," in said) == bool(latest), said
        if number == kills:
            finish(run)
            break
        read_until(run, "images/s")
        family, moment = run.children(recursive=True), time.monotonic() + rng.uniform(0, 0.8)
        while time.monotonic() < moment or (number % 2 and not any(killed.weights.glob(".*.tmp"))):
            assert run.poll() is None, "The run ended before it was killed. Give it more epochs."
            time.sleep(0.0005)
        for process in (*family[:processes], run) if processes > 1 else [run]:
            process.kill()
        run.wait()
        assert not survivors(family, 10)
        torn += any(killed.weights.glob(".*.tmp"))
    assert outcome(folder / "whole") == outcome(killed.path)
    assert curve(folder / "whole") == curve(killed.path)
    return torn
