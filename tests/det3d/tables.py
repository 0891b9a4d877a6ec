"""Made-up nuScenes tables and submissions, and the devkit's score of them. The benchmarks use these too."""

import math
import tempfile
from pathlib import Path

import msgspec
import numpy as np
from det3d_plugin.nuscenes_facts import ATTRIBUTES, CAMERAS, CATEGORIES, CLASSES, RACK
from PIL import Image

_MINI_VAL = (103, 916)
_CATEGORIES = (*CATEGORIES, RACK, "animal")


def quaternion(yaw, tilt=0.0):
    turn = np.array([math.cos(yaw / 2), tilt, -tilt, math.sin(yaw / 2)])
    return (turn / np.linalg.norm(turn)).tolist()


def write_tables(root, seed=0, scenes=_MINI_VAL, frames=6, objects=40, sweeps=0, version="v1.0-mini", lacking=()):
    """Each sensor has `sweeps` more rows before each key frame. No object is of a class that is `lacking`."""
    rng, numbers = np.random.default_rng(seed), iter(range(1, 10**9))
    rows = {name: [] for name in ("scene", "sample", "sample_data", "ego_pose", "instance", "sample_annotation")}
    categories = [name for name in _CATEGORIES if CATEGORIES.get(name) not in lacking]

    def add(table, before=None, **fields):
        row = {"token": f"{next(numbers):032x}", **fields}
        if before is not None:
            row |= {"prev": before["token"] if before else "", "next": ""}
            before["next"] = row["token"]
        rows[table].append(row)
        return row

    channels = ("LIDAR_TOP", *CAMERAS)
    for scene in scenes:
        start, spot = 1_500_000_000_000_000 + scene * 10**9, rng.uniform(300, 1500, 2)
        owner, samples, latest = (
            add("scene", name=f"scene-{scene:04}", log_token="log"),
            [{}],
            {c: {} for c in channels},
        )
        for frame, time in enumerate((start + np.cumsum(rng.choice([500_000] * 8 + [1_700_000], frames))).tolist()):
            samples.append(sample := add("sample", samples[-1], timestamp=time, scene_token=owner["token"]))
            turn = quaternion(0.1 * frame, 0.01)
            for channel in channels:
                for lag in range(sweeps, -1, -1):
                    place = [float(spot[0]) + frame - 0.1 * lag, float(spot[1]), 0]
                    pose = add("ego_pose", timestamp=time - 50_000 * lag, translation=place, rotation=turn)
                    name = f"n015-2018-10-08-15-36-50+0800__{channel}__{pose['timestamp']}"
                    name += ".jpg" if "CAM" in channel else ".pcd.bin"
                    latest[channel] = add(
                        "sample_data",
                        latest[channel],
                        sample_token=sample["token"],
                        ego_pose_token=pose["token"],
                        calibrated_sensor_token=channel,
                        timestamp=pose["timestamp"],
                        is_key_frame=not lag,
                        filename=f"{'sweeps' if lag else 'samples'}/{channel}/{name}",
                        width=1600,
                        height=900,
                    )
        for number in range(objects):
            category = categories[rng.integers(len(categories))] if number else RACK
            instance, before = add("instance", category_token=category), {}
            place, step = spot + rng.uniform(-45, 45, 2) * bool(number), rng.normal(0, 1, 2) * bool(number)
            size = rng.uniform(0.5, 5, 3).round(3).tolist() if number else [25, 40, 9]
            for frame, sample in enumerate(samples[1 : 2 if rng.random() < 0.1 else None]):
                before = add(
                    "sample_annotation",
                    before,
                    sample_token=sample["token"],
                    instance_token=instance["token"],
                    attribute_tokens=[ATTRIBUTES[rng.integers(8)]] * (rng.random() < 0.8),
                    translation=[*(place + frame * step).round(3).tolist(), 1.0],
                    size=size,
                    rotation=quaternion(rng.uniform(-4, 4)),
                    num_lidar_pts=int(rng.integers(8)),
                    num_radar_pts=int(rng.integers(2)),
                )
    mount = {"translation": [1, 0, 2], "rotation": quaternion(-math.pi / 2, 0.005)}
    lens = [[1200, 0, 800], [0, 1200, 450], [0, 0, 1]]
    rows |= {
        "category": [{"token": name, "name": name} for name in _CATEGORIES],
        "attribute": [{"token": name, "name": name} for name in ATTRIBUTES],
        "sensor": [{"token": c, "channel": c, "modality": "camera" if "CAM" in c else "lidar"} for c in channels],
        "calibrated_sensor": [
            {"token": c, "sensor_token": c, "camera_intrinsic": lens * ("CAM" in c), **mount} for c in channels
        ],
        "visibility": [],
        "log": [{"token": "log"}],
        "map": [{"token": "map", "log_tokens": ["log"], "filename": "map.png"}],
    }
    (folder := Path(root) / version).mkdir(parents=True)
    Image.new("L", (1, 1)).save(folder.parent / "map.png")
    for name, table in rows.items():
        (folder / f"{name}.json").write_bytes(msgspec.json.encode(table))
    return rows


def write_guesses(path, rows, seed=0, count=60, decimals=1):
    """Near misses of the objects, some of a wrong class. Few `decimals` make many scores equal."""
    rng, results, names = np.random.default_rng(seed), {}, list(CLASSES)
    classes = {row["token"]: CATEGORIES.get(row["category_token"]) for row in rows["instance"]}
    truth = {row["token"]: [] for row in rows["sample"]}
    for row in rows["sample_annotation"]:
        truth[row["sample_token"]].append(row)
    for token in rng.permutation(list(truth)).tolist():
        draws = zip(
            rng.integers(len(truth[token]), size=count),
            rng.normal(0, 1, (count, 9)).tolist(),
            rng.random((count, 4)).tolist(),
            strict=True,
        )
        results[token] = [
            {
                "sample_token": token,
                "translation": [round(a + b, 3) for a, b in zip(truth[token][row]["translation"], noise, strict=False)],
                "size": [round(a * 1.1**b, 3) for a, b in zip(truth[token][row]["size"], noise[3:], strict=False)],
                "rotation": [math.cos(noise[6]), 0, 0, math.sin(noise[6])],
                "velocity": noise[7:],
                "detection_name": (keep < 0.7 and classes[truth[token][row]["instance_token"]])
                or names[int(other * 10)],
                "detection_score": round(score, decimals),
                "attribute_name": (*ATTRIBUTES, "")[int(attribute * 9)],
            }
            for row, noise, (keep, other, score, attribute) in draws
        ]
    Path(path).write_bytes(msgspec.json.encode({"meta": {}, "results": results}))
    return path


def devkit_metrics(dataset, submission, split="mini_val"):
    """`dataset` is the devkit's `NuScenes`."""
    from nuscenes.eval.detection.config import config_factory
    from nuscenes.eval.detection.evaluate import DetectionEval

    with tempfile.TemporaryDirectory() as folder:
        scoring = DetectionEval(dataset, config_factory("detection_cvpr_2019"), str(submission), split, folder, False)
        return scoring.evaluate()[0].serialize()


def flattened(metrics):
    """The devkit's figures under the keys of metrics.json."""
    errors = {"trans_err": "ATE", "scale_err": "ASE", "orient_err": "AOE", "vel_err": "AVE", "attr_err": "AAE"}
    flat = {"mAP": metrics["mean_ap"], "NDS": metrics["nd_score"]}
    flat |= {f"m{errors[key]}": value for key, value in metrics["tp_errors"].items()}
    for name in CLASSES:
        flat |= {f"AP_{float(key):g}m/{name}": value for key, value in metrics["label_aps"][name].items()}
        flat |= {f"{errors[key]}/{name}": v for key, v in metrics["label_tp_errors"][name].items() if not math.isnan(v)}
    return flat
