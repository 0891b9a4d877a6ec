"""Racing this project against its peers: each in a process of its own, taking turns on the same data."""

import json
import os
import site
import statistics
import subprocess
import sys
import tempfile
import venv
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from measuring import ROOT, ratio

from toolbox.data.image_data import ImageData
from toolbox.evaluation.coco_files import ground_truth
from toolbox.hardware import choose_device
from toolbox.structures.geometry import xyxy_to_xywh

PEERS = ROOT / "benchmarks/.peers"
DEVICE = choose_device(None)
Laps = list[dict[str, float]]


def install_peers() -> None:
    """Into an environment that also sees this one's packages, so that all run on the very same torch."""
    wanted, stamp = (ROOT / "requirements/peers.txt").read_text(), PEERS / "installed.txt"
    if not (stamp.exists() and stamp.read_text() == wanted):
        venv.create(PEERS, clear=True, symlinks=True)
        next(PEERS.glob("lib/*/site-packages")).joinpath("host.pth").write_text("\n".join(site.getsitepackages()))
        pip = [PEERS / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", "--ignore-installed"]
        subprocess.run([*pip, "-r", ROOT / "requirements/peers.txt"], check=True)
        stamp.write_text(wanted)


def lay_out(source: Path, folder: Path, repeats: int = 1) -> dict[str, Any]:
    """`source` in the COCO and the YOLO layout, made of links, with each image `repeats` times."""
    data, coco, yolo = ImageData(str(source)), folder / "coco", folder / "yolo"
    data.load("train", "val")
    for role, index in data.indexes.items():
        for path in (coco / "annotations", coco / f"{role}2017", yolo / "images" / role, yolo / "labels" / role):
            path.mkdir(parents=True, exist_ok=True)
        whole: dict[str, Any] = {"images": [], "annotations": []}
        for first in range(0, repeats * len(index), len(index)):
            part = ground_truth(index, range(first, first + len(index)), range(1, len(index.classes) + 1))
            for image, (record, file) in enumerate(zip(part["images"], index.files.tolist(), strict=True)):
                name = record["file_name"] = f"{record['id']:012}.jpg"
                for path in (coco / f"{role}2017", yolo / "images" / role):
                    (path / name).symlink_to(file)
                boxes = xyxy_to_xywh(index.boxes[index.rows(image)]) / np.tile(index.sizes[image], 2)
                boxes[:, :2] += boxes[:, 2:] / 2
                rows = np.column_stack([index.labels[index.rows(image)], boxes.clip(0, 1)])
                np.savetxt((yolo / "labels" / role / name).with_suffix(".txt"), rows, "%g")
            whole = part | {key: whole[key] + part[key] for key in ("images", "annotations")}
        whole["annotations"] = [item | {"id": i} for i, item in enumerate(whole["annotations"], start=1)]
        (coco / f"annotations/instances_{role}2017.json").write_text(json.dumps(whole))
    classes = list(data.indexes["train"].classes)
    described = {"path": str(yolo), "train": "images/train", "val": "images/val", "names": classes}
    (yolo / "data.yaml").write_text(json.dumps(described))
    files = data.indexes["val"].files.tolist()
    return {
        "coco": str(coco),
        "yolo": str(yolo / "data.yaml"),
        "classes": classes,
        "files": files,
        "images": repeats * len(files),
    }


class Contestant:
    def __init__(self, script: str, settings: dict[str, Any], folder: Path) -> None:
        folder.mkdir()
        self.log = folder / "output.txt"
        python = sys.executable if script == "detbox" else PEERS / "bin/python"
        variables = {"YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": str(folder), "DETBOX_CACHE": str(folder / "cache")}
        reading, writing = os.pipe()
        command = [python, ROOT / f"benchmarks/contestants/{script}.py", json.dumps(settings), str(writing)]
        with self.log.open("w") as output:
            streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "pass_fds": [writing]}
            self.process = psutil.Popen(command, cwd=folder, env=os.environ | variables, text=True, **streams)
        os.close(writing)
        self.reports, self.has_run = os.fdopen(reading), False

    def lap(self) -> dict[str, float]:
        """Between its laps a contestant is frozen, so that its loader neither works ahead nor slows the others."""
        if self.has_run:
            self.tell("resume")
            print(file=self.process.stdin, flush=True)
        self.has_run = True
        if not (report := self.reports.readline()):
            sys.exit(f"A contestant failed:\n{self.log.read_text()[-3000:]}")
        self.tell("suspend")
        return json.loads(report)

    def tell(self, action: str) -> None:
        with suppress(psutil.NoSuchProcess):
            for process in (self.process, *self.process.children(recursive=True)):
                getattr(process, action)()


def race(
    entries: dict[str, tuple[str, ...]], source: Path, rounds: int, repeats: int = 1, warm_up: int = 1, **settings: Any
) -> dict[str, Laps]:
    """Each entry, a script, its task and perhaps a runtime, does `rounds` laps after its `warm_up` ones."""
    workers = 0 if DEVICE == "cpu" else min(8, os.cpu_count() or 1)
    defaults = {"device": DEVICE, "workers": workers, "one_core": False, "weights": None, "model": "s", "batch": 8}
    defaults |= {"family": "yolox", "runtime": None, "batched": False}
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        settings = defaults | settings | lay_out(source, Path(name), repeats)
        running: dict[str, Contestant] = {}
        laps: dict[str, Laps] = {entry: [] for entry in entries}
        for _ in range(warm_up + rounds):
            for entry, (script, task, *runtime) in entries.items():
                if entry not in running:
                    own = settings | {"task": task} | dict(zip(["runtime"], runtime, strict=False))
                    running[entry] = Contestant(script, own, Path(name) / entry)
                    stack.callback(running[entry].tell, "kill")
                laps[entry].append(lap := running[entry].lap())
                if DEVICE != "cpu":  # a time limit may cut the race short
                    print(f"({entry}: {lap['items'] / lap['seconds']:.0f} images/s)", flush=True)
        return {entry: done[warm_up:] for entry, done in laps.items()}


def report(title: str, laps: dict[str, Laps]) -> None:
    print(title)
    costs = {entry: [lap["seconds"] / lap["items"] for lap in done] for entry, done in laps.items()}
    for entry, done in laps.items():
        facts = [f"{1 / statistics.median(costs[entry]):.1f} images/s", f"peak {done[-1]['peak'] / 1e9:.2f} GB"]
        if "mAP" in done[-1]:
            facts.append(f"mAP {done[-1]['mAP']:.4f}")
        if "waited" in done[-1]:
            facts.append(f"data {sum(lap['waited'] for lap in done) / sum(lap['seconds'] for lap in done):.1%}")
        for ours in (name for name in laps if name.startswith("detbox") and not entry.startswith("detbox")):
            facts.append(f"{ours} is {ratio(costs[entry], costs[ours])} times as fast")
        print(f"  {entry}: {', '.join(facts)}", flush=True)
