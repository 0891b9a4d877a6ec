"""Kills, lost machines, a full disk, and what long runs cost. Name cases to run only those.

`nodes` and `disk` make network namespaces and a small file system, so they need Linux and root.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from measuring import DATA, NANO_WEIGHTS, ROOT, run_cases

sys.path.append(str(ROOT))

from tests import growing
from tests.killing import finish, outcome, read_until, soak, start, survivors
from toolbox.apis.training import train_here
from toolbox.config import load_config
from toolbox.data.shapes import draw_data_set
from toolbox.engine.hooks import CheckpointHook, Hook


def kills(processes: int, folder: Path) -> None:
    data = draw_data_set(folder / "data", train=40, val=5)
    torn = soak(data, folder, kills=50, epochs=45, processes=processes)
    print(f"{processes} processes, 50 kills, {torn} of them within a write: the same weights and results, bit for bit")


@contextmanager
def two_machines() -> Iterator[list[str]]:
    """Network namespaces with one cable between them, and no other."""
    names = [f"detbox{os.getpid()}-{number}" for number in (0, 1)]
    lines = [f"netns add {name}" for name in names]
    lines.append(f"link add cable netns {names[0]} type veth peer cable netns {names[1]}")
    for number, name in enumerate(names, 1):
        lines += [f"-n {name} address add 192.0.2.{number}/24 dev cable"]
        lines += [f"-n {name} link set {device} up" for device in ("cable", "lo")]
    try:
        for line in lines:
            subprocess.run(["ip", *line.split()], check=True)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=True)


def nodes(folder: Path) -> None:
    def node(number: int, run: str) -> Any:
        own = {"NNODES": "2", "NODE_RANK": str(number), "MASTER_ADDR": "192.0.2.1", "PORT": "29500"}
        own |= {"MAX_RESTARTS": "2", "DETBOX_CACHE": f"{folder}/cache{number}"}
        prefix = ["ip", "netns", "exec", names[number]]
        return start(data, folder / f"{run}{number}", *options, prefix=prefix, **own)

    def verdict(run: str) -> str:
        assert outcome(folder / f"{run}0") == outcome(folder / "one")
        assert not (folder / f"{run}1").exists()
        return "the weights and results of two ranks on one machine, bit for bit"

    data, options = (
        draw_data_set(folder / "data", train=40, val=5),
        ["runner.max_epochs=8", "checkpoint_config.iters=3"],
    )
    finish(start(data, folder / "one", *options, processes=2))
    with two_machines() as names:
        list(map(finish, [node(0, "calm"), node(1, "calm")]))
        print(f"Two machines give {verdict('calm')}", flush=True)
        for victim in (1, 0):
            both = [node(0, run := f"killed{victim}-"), node(1, run)]
            read_until(both[0], "Epoch 3/8")
            for process in (family := [both[victim], *both[victim].children(recursive=True)]):
                process.kill()
            began = time.monotonic()
            assert "is lost" in read_until(both[1 - victim], "starts again")
            seconds = time.monotonic() - began
            assert not survivors(family, 5)
            list(map(finish, [node(victim, run), both[1 - victim]]))
            print(f"Machine {victim} killed: the other notices in {seconds:.0f} s. Then {verdict(run)}", flush=True)
        read_until((both := [node(0, "cut"), node(1, "cut")])[0], "Epoch 3/8")
        cable, began = ["ip", "-n", names[1], "link", "set", "cable"], time.monotonic()
        subprocess.run([*cable, "down"], check=True)
        assert all("is lost" in read_until(each, "starts again") for each in both)
        seconds = time.monotonic() - began
        subprocess.run([*cable, "up"], check=True)
        list(map(finish, both))
        print(f"The cable pulled: both notice in {seconds:.0f} s. Then {verdict('cut')}")


def disk(folder: Path) -> None:
    data, small = draw_data_set(folder / "data", train=8, val=5), folder / "small"
    finish(start(data, folder / "whole"))
    small.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "none", small], check=True)
    try:
        print(finish(start(data, small / "run"), 1).splitlines()[-1])
        subprocess.run(["mount", "-o", "remount,size=99m", small], check=True)
        assert "Resuming from" in finish(start(data, small / "run"))
        assert outcome(small / "run") == outcome(folder / "whole")
        print("With more room, it ends as an undisturbed run does, bit for bit")
    finally:
        subprocess.run(["umount", small], check=True)


def memory(folder: Path) -> None:
    sizes = growing.memory_by_epoch(folder / "data", 200_000, 4)
    listed = ", ".join(f"{size / 1e6:.0f}" for size in sizes)
    print(f"200,000 records, four workers: {listed} MB by epoch; {sizes[-1] / sizes[1] - 1:+.2%} from the second")


def saving(folder: Path) -> None:
    class Report(Hook):
        def after_train(self, runner: Any) -> None:
            (hook,) = (hook for hook in runner.hooks if isinstance(hook, CheckpointHook))
            epoch = runner.seconds() / runner.epoch
            print(f"Saving each epoch of {epoch:.1f} s holds the run up by {hook.spent / runner.seconds():.2%}")
            print(f"  the other thread's writing takes {hook.seconds / epoch:.2%}")

    options = {"load_from": NANO_WEIGHTS, "work_dir": folder / "run", "log_level": "ERROR"}
    train_here(load_config("configs/finetune/yolox_nano.py", options, DATA / "bccd"), extra_hooks=[Report()])


CASES = {"soak1": partial(kills, 1), "soak2": partial(kills, 2), "nodes": nodes, "disk": disk}
CASES |= {"memory": memory, "saving": saving}


if __name__ == "__main__":
    run_cases(CASES)
