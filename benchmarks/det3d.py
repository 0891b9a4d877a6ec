"""The 3D plugin: its metric beside the devkit, grouping points, indexing full-size tables, and whole runs.

Name cases to run only those.
"""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from measuring import DATA, ROOT, interleave, run_cases, run_command

sys.path += [str(ROOT), str(ROOT / "projects")]

from det3d_plugin.data.formats import NuScenes, Plain
from det3d_plugin.data.scenes import draw_scenes
from det3d_plugin.metric import NuScenesMetric
from det3d_plugin.models.pillars import PillarEncoder
from det3d_plugin.nuscenes_facts import POINT_RANGE

import toolbox
from tests.det3d import tables

SAMPLE = DATA / "nuscenes_12"
SPLITS = msgspec.json.decode((ROOT / "projects/det3d_plugin/data/formats/nuscenes_splits.json").read_bytes())


def apart(function: Any, *arguments: Any) -> Any:
    """In a fresh process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def metric(folder: Path) -> None:
    """From the submission's file to the figures, with the tables already open."""
    from nuscenes import NuScenes as Devkit

    rows = tables.write_tables(folder, scenes=SPLITS["val"], frames=40, objects=40, version="v1.0-trainval")
    guesses = tables.write_guesses(folder / "guesses.json", rows, count=300, decimals=4)
    index, began = NuScenes().read(folder, ["val"]), time.perf_counter()
    scoring = NuScenesMetric(index)
    scoring.found = scoring.read(guesses)
    ours, seconds = scoring.compute().summary, time.perf_counter() - began
    dataset, began = Devkit("v1.0-trainval", str(folder), verbose=False), time.perf_counter()
    theirs, their_seconds = (
        tables.flattened(tables.devkit_metrics(dataset, guesses, "val")),
        time.perf_counter() - began,
    )
    gap = max(abs(ours[key] - value) for key, value in theirs.items())
    print(f"{len(index)} frames of 300 boxes: {seconds:.1f} s, the devkit {their_seconds:.0f} s")
    print(f"  {their_seconds / seconds:.1f} times as fast; the {len(theirs)} figures differ by at most {gap:.0e}")


def pillars(_: Path) -> None:
    clouds = [np.fromfile(file, "f4").reshape(-1, 5) for file in sorted(SAMPLE.glob("samples/LIDAR_TOP/*"))]
    points = torch.from_numpy(np.random.default_rng(0).permutation(np.concatenate(clouds))[None, :300_000])
    encoder, threads = PillarEncoder(POINT_RANGE, 5), torch.get_num_threads()
    torch.set_num_threads(1)
    times = interleave({"group": lambda _: encoder.group(points)}, 20)["group"]
    torch.set_num_threads(threads)
    count = len(encoder.group(points).cells)
    print(f"Grouping 300,000 points into {count} pillars on one core: {1000 * statistics.median(times):.0f} ms")


def _write_full_size(folder: Path) -> str:
    scenes = [*SPLITS["train"], *SPLITS["val"]]
    rows = tables.write_tables(folder, scenes=scenes, frames=40, objects=39, sweeps=10, version="v1.0-trainval")
    return ", ".join(
        f"{len(rows[name]):,} {name}" for name in ("sample", "sample_annotation", "sample_data", "ego_pose")
    )


def _index(folder: Path) -> str:
    began = time.perf_counter()
    NuScenes().read(folder, [])
    return (
        f"{time.perf_counter() - began:.1f} s, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB"
    )


def indexing(folder: Path) -> None:
    print(f"Tables of {apart(_write_full_size, folder)}", flush=True)
    print(f"  first: {apart(_index, folder)}; again: {apart(_index, folder)}")


def tiny(model: str, folder: Path) -> None:
    config = f"projects/configs/{model}/tiny.py"
    run = run_command("train", config, "--data", SAMPLE, "--cfg-options", "data.train.split=mini_val")
    print(f"{model} on the 12 key frames: car AP at 2 m {run.metrics['AP_2m/car']:.3f}, {run}", flush=True)
    run = run_command("train", config, "--data", draw_scenes(folder / "seen", train=600, val=100), keep=folder / "run")
    blank = draw_scenes(folder / "blank", blank=True, train=600, val=100)
    blind = toolbox.evaluate(config, folder / "run/weights/best.pt", blank, work_dir=folder / "test", cfg_options=QUIET)
    print(f"{model} on unseen scenes: {run}; with the sensors blank, mAP {blind['mAP']:.3f}", flush=True)
    scoring = NuScenesMetric(index := Plain().read(folder / "seen", []))
    scoring.found = scoring.read(folder / "run/detections.json")
    scoring.compute()
    _, found, objects = scoring.judgement
    rows = (objects >= 0) & (found.boxes[:, 3] > 2)
    turns = np.abs((found.boxes[rows, 6] - index.world[objects[rows], 6] + np.pi / 2) % np.pi - np.pi / 2)
    print(f"  the long axis of a car or van is off by a median of {np.degrees(np.median(turns)):.0f} degrees")


def published(_: Path) -> None:
    for config in ("obj_dgcnn/pillar.py", "detr3d/res101_gridmask.py"):
        options = ["data.train.split=mini_val", "runner.max_iters=1", "report=None"]
        options += ["model.backbone.frozen_stages=2"] * ("detr3d" in config)  # as it is with weights
        run = run_command(
            "train", f"projects/configs/{config}", "--data", SAMPLE, "--no-validate", "--cfg-options", *options
        )
        print(f"One step of {config}: loss {run.rows[0]['loss']:.2f}, {run}", flush=True)


QUIET = {"report": None, "log_level": "ERROR"}
CASES = {"metric": metric, "pillars": pillars, "indexing": indexing, "published": published}
CASES |= {model: partial(tiny, model) for model in ("obj_dgcnn", "detr3d")}


if __name__ == "__main__":
    run_cases(CASES)
