import itertools
import json
import shutil
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import toolbox
from tests.support import NEEDS_GPU, loaded, objects, train
from toolbox.apis.prediction import predict_files
from toolbox.cli import main
from toolbox.data.formats.walking import list_files
from toolbox.errors import DetboxError

KITCHEN = "coco_50/val2017/000000397133.jpg"


@pytest.fixture
def photos(shared):
    for name in ("photos/a/one.JPG", "photos/b/one.JPG"):
        Path(name).parent.mkdir(parents=True)
        shutil.copyfile(shared / KITCHEN, name)
    return "photos"


def test_a_folder_gives_a_picture_and_boxes_in_source_pixels_for_each_file(nano_weights, photos):
    assert main(["predict", str(nano_weights), photos, "--out-dir", "out", "--score-thr", "0.8"]) == 0
    first, second = json.loads(Path("out/predictions.json").read_text())
    assert (Path(first["file"]), Path(second["file"])) == (Path("photos/a/one.JPG"), Path("photos/b/one.JPG"))
    assert first["names"] == ["person"]
    assert first["boxes"][0] == pytest.approx([381.7, 67.28, 498.89, 352.45], abs=0.5)
    assert first["scores"] == pytest.approx([0.834], abs=0.002)
    drawn, plain = cv2.imread("out/b/one.JPG"), cv2.imread(second["file"])
    assert cv2.absdiff(drawn, plain)[100:300, 381:384].mean() > 30


def test_an_unreadable_file_is_named_and_the_rest_are_done(nano_weights, photos, capsys):
    Path("photos/a/empty.png").touch()
    assert main(["predict", str(nano_weights), photos]) == 1
    assert "empty.png" in capsys.readouterr().err
    assert len(json.loads(Path("predictions/predictions.json").read_text())) == 2


@pytest.mark.parametrize(("source", "out_dir"), [("photos", "photos"), ("photos/a/one.JPG", "photos/b")])
def test_no_image_of_the_users_is_overwritten(nano_weights, photos, shared, source, out_dir):
    assert main(["predict", str(nano_weights), source, "--out-dir", out_dir]) == 2
    assert Path("photos/b/one.JPG").read_bytes() == (shared / KITCHEN).read_bytes()


def test_a_path_a_pil_image_and_arrays_give_the_same_boxes(nano_weights, shared):
    predictor, path = toolbox.Predictor(nano_weights), shared / KITCHEN
    expected, *others = predictor([path, Image.open(path), np.asarray(Image.open(path))])
    for found in (*others, *predictor(cv2.imread(str(path)), bgr=True)):
        assert found.names == expected.names != []
        assert found.boxes == pytest.approx(expected.boxes, abs=0.5)


def test_only_earlier_pictures_are_replaced_or_passed_over(nano_weights, photos, shared):
    def predict(source, out_dir):
        return main(["predict", str(nano_weights), str(source), "--out-dir", out_dir])

    assert [predict(shared / KITCHEN, "photos/a") for _ in range(2)] == [0, 0]
    assert predict("photos/b", "photos/a") == 2
    assert predict("photos", "out") == 0
    assert sorted(file.name for file in Path("out/a").iterdir()) == ["one.JPG"]


@pytest.fixture(scope="module")
def predictor(nano_weights):
    return toolbox.Predictor(nano_weights, device="cpu")


def write_video(path, pixels, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 12, pixels.shape[1::-1])
    for number in range(frames):
        writer.write(np.roll(pixels, 10 * number, axis=1))
    writer.release()


def listed(folder):
    return json.loads((Path(folder) / "predictions.json").read_text())


def test_red_and_blue_stay_apart_however_the_image_was_opened(predictor):
    """Pitfall 43."""
    for colour, bgr in (("red", [0, 0, 255]), ("blue", [255, 0, 0])):
        (picture := Image.new("RGB", (8, 8), colour)).save("square.png")
        read = [predictor.input.read(item) for item in ("square.png", picture, np.asarray(picture))]
        assert [pixels[0, 0].tolist() for pixels in (*read, predictor.input.read(cv2.imread("square.png"), True))] == [
            bgr
        ] * 4


def test_results_draw_themselves_and_keep_only_the_chosen_classes(predictor, nano_weights, shared):
    (found,) = predictor(shared / KITCHEN)
    assert (found.source, found.draw().size, found._repr_jpeg_()[:2]) == (None, (640, 427), b"\xff\xd8")
    (bowls,) = toolbox.Predictor(nano_weights, classes=["bowl"], device="cpu")(shared / KITCHEN)
    assert 0 < len(bowls) == found.names.count("bowl") < len(found)
    with pytest.raises(toolbox.UserError, match="Did you mean 'person'"):
        toolbox.Predictor(nano_weights, classes="persn")


@pytest.mark.parametrize("bgr", [True, False])
def test_a_stream_reads_one_batch_ahead_and_copies_an_array_that_is_filled_again(predictor, shared, bgr):
    photo, buffer, given = cv2.imread(str(shared / KITCHEN)), np.zeros((427, 640, 3), np.uint8), []

    def frames():
        for number in range(10**6):
            buffer[:] = photo * (number % 2)
            given.append(threading.current_thread())
            yield buffer if bgr else buffer[..., ::-1]

    first = list(itertools.islice(predictor.stream(frames(), bgr), 4))
    assert [bool(len(found)) for found in first] == [False, True, False, True]
    assert given == [threading.current_thread()] * 8


def test_a_video_gives_each_frames_boxes_and_a_video_and_a_damaged_one_is_named(predictor, shared):
    write_video("clip.avi", cv2.imread(str(shared / KITCHEN))[:426], 12)
    entries = listed(predict_files(predictor, "clip.avi", "out"))
    assert [entry["frame"] for entry in entries] == list(range(12))
    assert entries[5]["boxes"][0][0] - entries[0]["boxes"][0][0] == pytest.approx(50, abs=12)
    written = cv2.VideoCapture("out/clip.mp4")
    assert (written.get(cv2.CAP_PROP_FRAME_COUNT), written.get(cv2.CAP_PROP_FPS)) == (12, 12)
    Path("cut.avi").write_bytes(Path("clip.avi").read_bytes()[:200_000])
    Path("text.mp4").write_text("no video")
    with pytest.raises(
        DetboxError, match=r"(?s)cut.avi: it is damaged or cut short, after \d+ of its 12.*text.mp4: it is"
    ):
        predict_files(predictor, ["cut.avi", "text.mp4"], "other")
    assert 0 < len(listed("other")) < 12


def test_files_of_one_name_stay_apart_as_a_pattern_or_as_arguments(predictor, photos):
    for number, source in enumerate(("photos/*/one.*", ["photos/a/one.JPG", "photos/b/one.JPG"])):
        folder = predict_files(predictor, source, f"out{number}")
        assert sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*.JPG")) == [
            "a/one.JPG",
            "b/one.JPG",
        ]
    assert not list(predict_files(predictor, photos, pictures=False).rglob("*.JPG"))


@pytest.mark.parametrize("kind", ["yolo", "voc", "coco"])
def test_written_labels_load_back(predictor, photos, kind):
    Image.new("RGB", (64, 48)).save("photos/a/one.png")
    folder = predict_files(predictor, photos, labels=kind)
    data = loaded(folder / "model_labelled", "train", val_fraction=0)
    assert (data.formats, len(data.indexes["train"]), data.has_errors) == ([kind], 3, False)
    expected = sorted(
        (name, *box) for entry in listed(folder) for name, box in zip(entry["names"], entry["boxes"], strict=True)
    )
    for read, wanted in zip(sorted(row[1:] for row in objects(data)), expected, strict=True):
        assert read == pytest.approx(wanted, abs=0.51 if kind == "voc" else 0.02)


def test_predictions_json_is_valid_after_ctrl_c(predictor, shared, monkeypatch):
    calls, detect = itertools.count(), predictor._detect

    def interrupted(sources):
        if next(calls) == 1:
            raise KeyboardInterrupt
        return detect(sources)

    monkeypatch.setattr(predictor, "_detect", interrupted)
    with pytest.raises(KeyboardInterrupt):
        predict_files(predictor, str(shared / "coco_50/val2017"), "out")
    assert len(listed("out")) == 8


def test_a_cameras_password_is_in_no_message_or_result(predictor):
    (found,) = predictor.input.find("rtsp://admin:secret@127.0.0.1/live?token=secret")
    assert found.file == found.item.name == "rtsp://127.0.0.1/live"


@pytest.mark.parametrize("device", [pytest.param("cuda:0", marks=NEEDS_GPU)])
def test_half_precision_on_a_gpu_keeps_the_boxes(nano_weights, shared, device):
    files = sorted(shared.glob("bccd/JPEGImages/*"))[:8]
    ours, exact = (toolbox.Predictor(nano_weights, 0.05, place)(files) for place in (device, "cpu"))
    gaps = [np.abs(a.boxes - b.boxes[0]).max(axis=1).min() for a, b in zip(ours, exact, strict=True) if len(b) > 1]
    assert gaps
    assert np.median(gaps) < 1


def test_on_error_skips_a_missing_file_and_a_pattern_leaves_out_earlier_pictures(predictor, photos):
    errors = []
    assert len(list(predictor.stream(["gone.jpg", photos], on_error=errors.append))) == 2
    assert "gone.jpg" in str(*errors)
    assert [len(listed(predict_files(predictor, "**/*.JPG"))) for _ in range(2)] == [2, 2]


def test_a_video_whose_name_is_not_unicode_is_named(predictor):
    Path("caf\udce9.mp4").touch()
    with pytest.raises(toolbox.UserError, match="Rename it"):
        predict_files(predictor, ".")


def test_results_inside_a_data_set_hide_only_themselves_and_erase_no_others(shapes):
    predictor = toolbox.Predictor(train(shapes, {"runner.max_epochs": 1}).checkpoint, device="cpu")
    data = shutil.copytree(shapes, Path("data"))
    images = list_files(str(data))[".jpg"]
    predict_files(predictor, "data/val", "data/val", pictures=False, labels="voc")
    Path("data/val/0001.jpg").rename("new.jpg")
    for _ in range(2):
        predict_files(predictor, "new.jpg", "data/val")
    Path("new.jpg").rename("data/val/0001.jpg")
    assert list_files(str(data))[".jpg"] == images
    lengths = [len(json.loads(file.read_text())) for file in sorted(data.glob("val/predictions*"))]
    assert lengths == [1, len(list(shapes.glob("val/*.jpg")))]
