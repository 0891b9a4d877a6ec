"""This project beside its peers, which are installed on first use. Name cases to run only those."""

import argparse
import statistics
import tempfile

from measuring import DATA, NANO_WEIGHTS, hardware, run_command
from racing import DEVICE, install_peers, race, report

import toolbox
from toolbox.data.image_data import ImageData

ORIGINAL_MAP = {"bccd": 0.587, "aquarium": 0.258}
"""What the original code reaches in 60 epochs: nano at 416, batch 16, cached, from its authors' weights."""
NANO = {"model": "nano", "size": 416, "weights": str(NANO_WEIGHTS)}
YOLOV5 = {"family": "yolov5", "model": "n", "size": 416, "batch": 16, "weights": str(DATA / "weights/yolov5n.pt")}
SCRIPTS = {"detbox": "detbox", "original YOLOX": "original", "Ultralytics YOLOv8s": "yolov8"}


def entries(task: str, count: int = 3) -> dict[str, tuple[str, ...]]:
    return {name: (script, task) for name, script in list(SCRIPTS.items())[:count]}


def loader() -> None:
    settings = {"size": 640, "lap_steps": 8, "one_core": True, "device": "cpu", "workers": 0}
    report(
        "Loader: mosaic and MixUp at 640, cached, one core", race(entries("loader"), DATA / "coco_50", 9, **settings)
    )


def training() -> None:
    if DEVICE != "cpu":
        laps = race(entries("training"), DATA / "bccd", 5, repeats=32, warm_up=2, size=640, batch=32, lap_steps=25)
        report("Training s at 640, batch 32", laps)
        return
    report("Training s at 416, batch 8", race(entries("training"), DATA / "bccd", 7, size=416, lap_steps=2))
    laps = race(entries("training", 2), DATA / "bccd", 7, batch=16, lap_steps=3, **NANO)
    report("Training nano at 416, batch 16", laps)


def validation() -> None:
    report("Validation: nano at 416", race(entries("validation", 2), DATA / "coco_50", 5, **NANO))
    report("Validation: s at 640, with random weights", race(entries("validation"), DATA / "coco_50", 3, size=640))


def exported(name: str, script: str, *runtimes: str) -> dict[str, tuple[str, ...]]:
    return {f"{name} in {runtime}": (script, "prediction", runtime) for runtime in runtimes}


def prediction() -> None:
    field = entries("prediction", 2) | exported("detbox", "detbox", "onnx", "openvino", "openvino int8")
    for batched, title in ((False, "one file a call"), (True, "in batches")):
        report(f"Prediction: nano at 416, {title}", race(field, DATA / "coco_50", 5, batched=batched, **NANO))


def beside_ultralytics() -> None:
    field = entries("prediction", 1) | exported("detbox", "detbox", "openvino", "openvino int8")
    field |= {"YOLOv8s": ("yolov8", "prediction")} | exported("YOLOv8s", "yolov8", "openvino", "openvino int8")
    report("Prediction: s at 640 x 640, with random weights", race(field, DATA / "coco_50", 2, size=640))


def testing() -> None:
    both = {"detbox": ("detbox", "testing"), "original YOLOX": ("original", "validation")}
    report("The test command on 1,000 images", race(both, DATA / "coco_50", 2, 20, warm_up=0, **NANO))


def scoring() -> None:
    both = {"detbox": ("detbox", "scoring"), "pycocotools": ("detbox", "plain_scoring")}
    report("Scoring 5,000 images of 100 detections", race(both, DATA / "coco_50", 2, 100, warm_up=0, size=640))


def accuracy(name: str) -> None:
    """Our seconds run from the command's start, validation included. The original's are its training alone."""
    data, goal = ImageData(str(DATA / name)), ORIGINAL_MAP[name]
    data.load("train")
    steps = -(-len(data.indexes["train"]) // 16)
    only = {"original": ("original", "training")}
    laps = race(only, DATA / name, 2 * steps, warm_up=2, batch=16, lap_steps=1, **NANO)["original"]
    theirs = 30 * sum(lap["seconds"] for lap in laps)
    print(f"Time to mAP {goal} on {name}\n  original YOLOX: {theirs:.0f} s, which is 30 times two epochs", flush=True)

    command = ["train", "configs/finetune/yolox_nano.py", "--data", DATA / name, "--load-from", NANO_WEIGHTS]
    reached = []
    for seed in (0, 1):
        run = run_command(*command, "--seed", seed)
        reached.append(next((row["seconds"] for row in run.rows if row.get("mAP", 0) >= goal), float("inf")))
        print(f"  default recipe, seed {seed}: there after {reached[-1]:.0f} s; {run}", flush=True)
    print(f"  detbox is {theirs / statistics.mean(reached):.1f} times as soon")
    for share, seeds in ((20, (0, 1)), (3, (0,) if name == "aquarium" else ())):
        for seed in seeds if DEVICE == "cpu" else ():
            run = run_command(
                *command, "--seed", seed, "--cfg-options", f"runner.max_minutes={theirs / share / 60:.3f}"
            )
            print(f"  given 1/{share} of the time, {theirs / share:.0f} s, seed {seed}: {run}", flush=True)


def yolov5_training() -> None:
    both = {"detbox": ("detbox", "training"), "yolov5 package": ("yolov5_package", "training")}
    sizes = {"lap_steps": 3} if DEVICE == "cpu" else {"lap_steps": 40, "warm_up": 2, "size": 640, "batch": 64}
    laps = race(
        both, DATA / "bccd", 7 if DEVICE == "cpu" else 4, repeats=3 if DEVICE == "cpu" else 80, **YOLOV5 | sizes
    )
    report("Training YOLOv5n with the published recipe", laps)


def yolov5_accuracy() -> None:
    """Both are scored by our evaluation, since the package's own AP is not COCO's."""
    with tempfile.TemporaryDirectory() as folder:
        only, result = {"yolov5 package": ("yolov5_package", "fine_tuning")}, f"{folder}/best.pt"
        ((lap,),) = race(only, DATA / "bccd", 1, warm_up=0, epochs=20, result=result, **YOLOV5).values()
        options = {"data.input_size": YOLOV5["size"], "report": None, "log_level": "ERROR"}
        config = "configs/yolov5/yolov5_n_coco.py"
        goal = toolbox.evaluate(config, result, DATA / "bccd", work_dir=folder, cfg_options=options)["mAP"]
    print(f"Time to mAP {goal:.3f} on bccd")
    print(f"  yolov5 package: {lap['training']:.0f} s in 20 epochs, {lap['seconds']:.0f} s in all", flush=True)
    command = ["train", "configs/finetune/yolov5_n.py", "--data", DATA / "bccd", "--load-from", YOLOV5["weights"]]
    run = run_command(*command, "--cfg-options", "runner.max_epochs=10")
    reached = next((row["seconds"] for row in run.rows if row.get("mAP", 0) >= goal), float("inf"))
    print(f"  10 epochs: there after {reached:.0f} s, {lap['training'] / reached:.1f} times as soon; {run}", flush=True)
    if DEVICE == "cpu":
        run = run_command(*command, "--cfg-options", f"runner.max_minutes={lap['training'] / 4 / 60:.3f}")
        print(f"  given a quarter of the time, {lap['training'] / 4:.0f} s: {run}", flush=True)


def beside_torchvision() -> None:
    sizes = {"batch": 4, "lap_steps": 3} if DEVICE == "cpu" else {"batch": 16, "lap_steps": 40, "repeats": 20}
    for family in ("faster_rcnn", "retinanet"):
        for task, rounds in (("training", 7), ("prediction", 3)):
            both = {"detbox": ("detbox", task), "torchvision": ("torchvision_detectors", task)}
            own = sizes if task == "training" else {}
            laps = race(both, DATA / "bccd", rounds, family=family, model="r18", size=416, **own)
            report(f"{task.title()}: {family} on a ResNet-18, at 416", laps)


def reporting() -> None:
    """What the pictures, plots and page add to a run of one epoch."""
    for name in ("aquarium", "coco_50"):
        command = ["train", "configs/finetune/yolov5_n.py", "--data", DATA / name, "--load-from", YOLOV5["weights"]]
        command += ["--cfg-options", "runner.max_epochs=1"]
        added = [run_command(*command).seconds - run_command(*command, "report=None").seconds for _ in range(3)]
        print(f"The report on {name} adds {statistics.median(added):.1f} s ({min(added):.1f} to {max(added):.1f})")


CASES = {
    "loader": loader,
    "training": training,
    "validation": validation,
    "prediction": prediction,
    "exports": beside_ultralytics,
    "testing": testing,
    "scoring": scoring,
    "bccd": lambda: accuracy("bccd"),
    "aquarium": lambda: accuracy("aquarium"),
    "yolov5-training": yolov5_training,
    "yolov5-bccd": yolov5_accuracy,
    "torchvision": beside_torchvision,
    "report": reporting,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - {*CASES, "install"}:
        parser.error(f"no such case: {', '.join(unknown)}")
    install_peers()
    print(hardware(), flush=True)
    for name in filter(CASES.get, names):
        CASES[name]()


if __name__ == "__main__":
    main()
