import json
import math
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from det3d_plugin.data.frame import Frame
from det3d_plugin.data.frame_data import FrameData
from det3d_plugin.data.points import read_points
from det3d_plugin.data.samples import balanced_order
from det3d_plugin.geometry import contains, corners_of, moved_points
from det3d_plugin.models import coder
from det3d_plugin.submission import read_submission, write_submission
from hypothesis import given
from hypothesis import strategies as st

import toolbox
from tests.det3d.tables import write_tables
from tests.support import command, write_files, write_image
from toolbox import UserError
from toolbox.registry import DATASETS
from toolbox.structures.detections import Detections
from toolbox.structures.process import Process

TINY = "projects/configs/obj_dgcnn/tiny.py"
FORWARD = {
    "intrinsics": [[100, 0, 48], [0, 100, 32], [0, 0, 1]],
    "lidar_to_camera": [[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0]],
}
BOX = {"class": "crate", "centre": [20, 1, 0], "size": [4, 2, 1], "yaw": math.pi / 6}
CLOUD = np.array([[20, 1, 0, 0.5], [20.5, 1, 0.2, 0.25], [3, 3, 3, 1]], "f4")
COLUMNS = ["x", "y", "z", "intensity"]


def loaded(root, *roles, **settings):
    data = DATASETS.build({"type": "FrameData", "root": str(root), **settings}, "data")
    data.load(*roles or ("train", "val"))
    return data


def plain(count=2, change=lambda content: None, **fields):
    frames = []
    for number in range(count):
        write_files("set", {f"{number}.bin": CLOUD.tobytes()})
        write_image(Path(f"set/{number}.png"))
        frames.append({"points": f"{number}.bin", "cameras": {"front": f"{number}.png"}, "boxes": [dict(BOX)]})
        frames[-1] |= {key: value(number) for key, value in fields.items()}
    content = {"point_columns": list(COLUMNS), "cameras": {"front": dict(FORWARD)}, "frames": frames}
    change(content)
    return write_files("set", {"frames.json": json.dumps(content)})


def pixels(points, projection):
    scaled = moved_points(points, projection)
    return scaled[..., :2] / scaled[..., 2:]


def test_nuscenes_boxes_and_their_pixels_are_the_devkits(nuscenes):
    index = loaded(nuscenes, train={"split": "mini_val"}).indexes["val"]
    annotations = json.loads((nuscenes / "v1.0-mini/sample_annotation.json").read_text())
    places = {row["token"]: row["translation"] for row in annotations}
    compared = 0
    for token, expected in json.loads((nuscenes / "expected/geometry.json").read_text()).items():
        rows = index.rows(frame := index.ids.tolist().index(token))
        boxes = {tuple(world[:3]): box for world, box in zip(index.world[rows], index.boxes[rows], strict=True)}
        for name, wanted in expected.pop("lidar").items():
            if (box := boxes.get(tuple(places[name]))) is not None:  # a bicycle rack is of no class
                assert box[:6] == pytest.approx([*wanted["centre"], *wanted["length_width_height"]], abs=1e-3)
                assert math.remainder(box[6] - wanted["yaw"], math.tau) == pytest.approx(0, abs=1e-3)
                for camera in (camera for camera in expected if name in expected[camera]):
                    projection = index.projections[frame, index.cameras.index(camera)]
                    assert pixels(box[:3], projection) == pytest.approx(expected[camera][name], abs=0.1)
                    compared += 1
    assert compared > 100


def test_the_sample_says_how_to_train_on_it_and_counts_its_absent_sweeps(nuscenes):
    with pytest.raises(UserError, match="data.train.split=mini_val"):
        loaded(nuscenes).describe()
    data = loaded(nuscenes, train={"split": "mini_val"}, sweeps=9, pad_sweeps=True, sensors="lidar")
    assert any("108 of the 108 in train" in problem.message for problem in data.problems)
    points = data.samples("val").shown(0).points
    beyond = (np.abs(points[:34_000, :2]) >= 1).any(axis=1).mean()
    assert (points.shape[1], points[:, 4].any()) == (5, False)
    assert len(points) / 34_700 == pytest.approx(1 + 9 * beyond, rel=0.02)


def test_sweeps_are_the_latest_and_are_moved_into_the_frame():
    rows = write_tables("set", frames=2, sweeps=3)
    for row in rows["sample_data"]:
        write_files("set", {row["filename"]: np.array([[5, 0, 0, 7, 1], [0.5, 0.5, 0, 7, 1]], "f4").tobytes()})
    data = loaded("set", train={"split": "mini_val"}, sweeps=2, sensors="lidar")
    # The car drives along the world's x, which is the lidar's y, by 0.1 m in each 0.05 s.
    expected = [[5, 0, 0, 7, 0], [0.5, 0.5, 0, 7, 0], [5, -0.1, 0, 7, 0.05], [5, -0.2, 0, 7, 0.1]]
    assert data.sensors.read(data.indexes["val"], 0).points == pytest.approx(np.array(expected), abs=0.01)


def test_balancing_draws_each_class_about_equally():
    index = loaded(plain(41, boxes=lambda n: [BOX | {"class": "common" if n else "rare"}]), val_fraction=0.01).indexes[
        "train"
    ]
    assert (balanced_order(index, 0) == 0).mean() == 0.5


def test_a_box_keeps_its_corners_through_the_data_the_coder_and_the_result_file():
    """Pitfall 44."""
    data = loaded(plain())
    index, batch = data.indexes["val"], data.sensors.stack([data.samples("val").shown(0)])
    decoded = coder.decode(coder.encode(batch.targets.boxes[0, :1])).numpy()
    write_submission(Path("out.json"), index, {0: Detections(decoded, np.ones(1), np.zeros(1, int))})
    assert json.loads(Path("out.json").read_text())["results"]["1"][0]["size"] == pytest.approx([2, 4, 1])
    front_left_top = corners_of(read_submission(Path("out.json"), index)[0].boxes)[0, 0]
    x, y = 20 + 3**0.5 - 0.5, 1 + 1 + 3**0.5 / 2
    assert front_left_top == pytest.approx([x, y, 0.5], abs=1e-5)
    assert pixels(front_left_top, batch.inputs["projections"][0, 0].numpy()) == pytest.approx(
        [48 - 100 * y / x, 32 - 50 / x]
    )


def test_the_truth_of_two_lidar_frames_with_an_invented_class_scores_one():
    """Pitfall 45."""
    root = plain(change=lambda content: [frame.pop("cameras") for frame in content["frames"]])
    guess = {"translation": [20, 1, 0], "size": [2, 4, 1], "detection_name": "crate", "detection_score": 0.9}
    guess["rotation"] = [math.cos(math.pi / 12), 0, 0, math.sin(math.pi / 12)]

    def score(shift, **options):
        Path("guess.json").write_text(json.dumps({"results": {"1": [guess | {"translation": [20 + shift, 1, 0]}]}}))
        return toolbox.evaluate(TINY, None, root, detections="guess.json", cfg_options={"report": None} | options)

    overall = {key: value for key, value in score(0).items() if "/" not in key}
    assert overall == pytest.approx({"mAP": 1, "NDS": 1, "mATE": 0, "mASE": 0, "mAOE": 0})
    assert score(0.2, evaluation={"metric": {"type": "nuscenes", "thresholds": [0.1, 0.3]}})["mAP"] == pytest.approx(
        0.5
    )


@given(st.floats(-4, 4), st.floats(0.5, 2), st.sampled_from([1, -1]), st.integers(0, 99))
def test_moving_a_scene_keeps_points_in_their_boxes_velocities_along_headings_and_pixels(angle, scale, side, seed):
    rng, matrix = np.random.default_rng(seed), np.eye(4)
    matrix[:2, :2] = [[math.cos(angle), -side * math.sin(angle)], [math.sin(angle), side * math.cos(angle)]]
    matrix[:3] *= scale
    box, projection = np.array([[9, 1, 0, 4, 2, 1, 0.4, math.cos(0.4), math.sin(0.4)]]), np.eye(4)[[1, 2, 0]]
    frame = Frame(points := rng.normal(box[0, :3], 1, (50, 3)), {"a": (None, projection)}, box, np.zeros(1))
    inside, seen = contains(box, points), pixels(points, projection)
    frame.move(matrix)
    assert (contains(frame.boxes, frame.points) == inside).all()
    assert pixels(frame.points, frame.cameras["a"][1]) == pytest.approx(seen, abs=1e-4)
    assert frame.boxes[0, 7:] / scale == pytest.approx([math.cos(frame.boxes[0, 6]), math.sin(frame.boxes[0, 6])])


def test_a_made_split_keeps_sequences_whole_and_earlier_frames_are_sweeps():
    def pose(number):
        return [[1, 0, 0, number], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]

    data = loaded(plain(10, sequence=lambda n: n // 2, time=lambda n: n / 10, pose=pose), sweeps=3, sensors="lidar")
    train, val = data.indexes.values()
    assert (len(train), len(set(val.sequences)), set(train.sequences) & set(val.sequences)) == (8, 1, set())
    assert data.sensors.read(val, 1).points[3] == pytest.approx([19, 1, 0, 0.5, 0.1])


def pcd(encoding, body, count=3):
    head = f"# .PCD\r\nFIELDS Intensity x y z\r\nSIZE 4 4 4 4\r\nTYPE F F F F\r\nPOINTS {count}\r\nDATA {encoding}\n"
    return head.encode() + body


def test_every_kind_of_point_file_gives_the_same_points():
    table = CLOUD[:, [3, 0, 1, 2]]
    fields = table.T.tobytes()
    packed = bytes([31]) + fields[:32] + bytes([15]) + fields[32:]
    text = "".join(" ".join(map(str, row)) + "\r\n" for row in table) + "nan nan nan nan\n"
    files = {"a.BIN": CLOUD.tobytes(), "b.pcd": pcd("ascii", text.encode(), 4), "c.pcd": pcd("binary", table.tobytes())}
    write_files(".", files | {"d.pcd": pcd("binary_compressed", struct.pack("<II", len(packed), 48) + packed)})
    np.save("e.npy", CLOUD.astype(float))
    for name in (*files, "d.pcd", "e.npy"):
        assert np.array_equal(read_points(name, COLUMNS, COLUMNS), CLOUD)
        Path(name).write_bytes(Path(name).read_bytes()[:-7])
        with pytest.raises(UserError, match=name):
            read_points(name, COLUMNS, COLUMNS)
    repeats = bytes([3, *np.float32(2).tobytes(), 7 << 5, 35, 3])  # four bytes, and then 44 from four back
    write_files(".", {"f.pcd": pcd("binary_compressed", struct.pack("<II", len(repeats), 48) + repeats)})
    assert read_points("f.pcd", COLUMNS, COLUMNS).tolist() == [[2] * 4] * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: Path("set/0.bin").unlink(), r"point files that cannot be read.*\n.*0\.bin: No such file"),
        (lambda c: Path("set/0.bin").write_bytes(bytes(30)), r"0\.bin: it is cut short"),
        (lambda c: Path("set/1.png").unlink(), r"1\.png: No such file"),
        (lambda c: c["cameras"]["front"].update(intrinsics=[[0] * 3] * 3), "camera front: `intrinsics` is singular"),
        (lambda c: c["cameras"]["front"].update(lidar_to_camera=[[0] * 4] * 3), "`lidar_to_camera` is singular"),
        (
            lambda c: c["frames"][0]["boxes"][0].update(size=[1, 0, 1]),
            "not finite, or have no size.*\n.*frame 0, crate",
        ),
        (lambda c: c["frames"][0]["boxes"][0].update(yaw=math.nan), "not finite.*\n.*frame 0, crate"),
        (lambda c: np.random.default_rng(0).random((99, 4)).tofile("set/0.bin"), "do not look like float32"),
        (lambda c: c["frames"][0]["boxes"][0].update(yaw=90), "look like degrees"),
        (lambda c: c["frames"][0]["boxes"][0].update(speed=1), "unknown field `speed`"),
        (lambda c: c.pop("point_columns"), "must name its points' columns"),
        (lambda c: [frame.update(id="a") for frame in c["frames"]], "two frames have the id 'a'"),
        (
            lambda c: np.random.default_rng(0).normal(0, [9, 9, 1, 50, 1], (4000, 5)).astype("f4").tofile("set/0.bin"),
            "do not look like the 4",
        ),
    ],
)
def test_a_fault_is_named_before_training(change, message):
    with pytest.raises(UserError, match=message):
        loaded(plain(change=change)).describe()


def test_a_mended_file_is_noticed_and_a_fault_of_an_unused_sensor_is_none():
    root = plain(change=lambda content: Path("set/1.png").unlink())
    assert (loaded(root).has_errors, loaded(root, sensors="lidar").has_errors) == (True, False)
    write_image(root / "1.png")
    assert not loaded(root).has_errors


def test_a_missing_or_cut_file_of_nuscenes_is_named():
    captures = [row["filename"] for row in write_tables("set", frames=1)["sample_data"] if "LIDAR" in row["filename"]]
    write_files("set", {captures[0]: bytes(30)})
    with pytest.raises(UserError, match=r"(?s)cut short.*missing sensor files"):
        loaded("set", train={"split": "mini_val"}, sensors="lidar").describe()


def test_kittis_labels_come_out_in_the_lidar_frame():
    calibration = "P2: 100 0 48 0 0 100 32 0 0 0 1 0\r\nR0_rect: 1 0 0 0 1 0 0 0 1\r\n"
    calibration += "Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -0.5\r\n\r\n"
    labels = f"Crate 0 0 0 1 1 9 9 1 2 4 -1 0.5 19.5 {-math.pi / 6 - math.pi / 2}\nDontCare {'-1 ' * 14}\n\n"
    for stem in ("000000", "000001"):
        files = {
            f"velodyne/{stem}.bin": CLOUD.tobytes(),
            f"calib/{stem}.txt": calibration,
            f"label_2/{stem}.txt": labels,
        }
        write_files("set/Training", files | {f"image_2/{stem}.png": None})
    write_files("set", {"ImageSets/train.txt": "000001\n", "ImageSets/val.txt": "000000"})
    assert FrameData.recognises(Path("set"))
    index = loaded("set").indexes["train"]
    assert (index.ids.tolist(), index.classes, index.points.tolist()) == (["000001"], ("Crate",), [2])
    assert index.boxes[0, :7] == pytest.approx([20, 1, 0, 4, 2, 1, math.pi / 6])
    assert pixels(index.boxes[0, :3], index.projections[0, 0]) == pytest.approx([48 - 100 / 19.5, 32])
    write_files("set/Training", {"label_2/000000.txt": "\ntraffic cone " + labels[6:]})
    assert loaded("set").indexes["val"].classes == ("Crate", "traffic cone")
    write_files("set/Training", {"label_2/000000.txt": "\n" + labels.replace("0 0 0 ", "")})
    with pytest.raises(UserError, match=r"000000\.txt: line 2: a label is a class and 14 numbers"):
        loaded("set").describe()


def test_check_data_recognises_frames_and_counts_boxes_out_of_range_or_without_points():
    root = plain(3, boxes=lambda n: [BOX, BOX | {"centre": [40, 0, 0]}])
    done = command("tools/check_data.py", root, "--json", "--cfg-options", "data.point_range=[0,-9,-3,30,9,3]")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["format"], summary["splits"]["train"]) == (0, "plain", {"images": 2, "boxes": 4})
    counts = {
        problem["kind"].split(",")[0] for problem in summary["problems"] if "2 of 4 in train" in problem["message"]
    }
    assert counts == {"boxes out of range (data.point_range)", "boxes without points"}


def test_a_batch_is_the_same_in_a_spawned_worker(scenes):
    loader = loaded(scenes, workers_per_gpu=1).eval_loader("val", Process(), cached=True)
    loader.batches.multiprocessing_context = "spawn"
    own = next(iter(loaded(scenes, workers_per_gpu=0).eval_loader("val", Process())))
    assert all(torch.equal(tensor, own.inputs[name]) for name, tensor in next(iter(loader)).inputs.items())


def test_a_stray_label_does_not_stretch_the_range_and_a_copied_file_does_not_leak_into_val():
    root = plain(10, boxes=lambda n: [BOX | {"centre": [20 + n if n else 4000, 1, 0], "velocity": [math.nan] * 2}])
    (root / "frames - Copy.json").write_bytes((root / "frames.json").read_bytes())
    data = loaded(root)
    assert data.sensors.point_range[3] < 40
    assert not set(data.indexes["train"].files) & set(data.indexes["val"].files)


def test_frames_of_a_misspelt_split_are_reported():
    problems = loaded(plain(4, split=lambda n: ("train", "val", "tarin", "train")[n])).problems
    assert any("2, of the splits: tarin" in problem.message for problem in problems)


def test_a_class_typed_in_other_ways_is_one_class_and_an_empty_one_is_named():
    names = ["caf\u00e9", "cafe\u0301 ", "CAF\u00c9"]
    assert loaded(plain(3, boxes=lambda n: [BOX | {"class": names[n]}])).indexes["train"].classes == (names[0],)
    with pytest.raises(UserError, match="frame 0 has an empty class"):
        loaded(plain(boxes=lambda _: [BOX | {"class": " "}]))
