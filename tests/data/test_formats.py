"""Every layout gives the same boxes."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import loaded, objects, random_boxes, report, voc_xml, write_files, write_image, write_voc
from toolbox import UserError
from toolbox.config import import_plugins, load_config
from toolbox.data.catalog.checks import box_counts
from toolbox.registry import DATASETS

CAT, DOG = ("cat", (12, 16, 36, 48)), ("dog", (48, 8, 72, 24))
TRAIN, VAL = [("a.jpg", "cat", 12, 16, 36, 48)], [("b.jpg", "dog", 48, 8, 72, 24)]
XML_A, XML_B = voc_xml("a.jpg", [CAT]), voc_xml("b.jpg", [DOG])
ROW_A, ROW_B = "0 0.25 0.5 0.25 0.5\n", "1 0.625 0.25 0.25 0.25\n"
NAMES = "cat\ndog\n"


def coco(name, category, box, categories=({"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}), **extra):
    annotation = {"id": 0, "image_id": 0, "category_id": category, "bbox": box, **extra}
    images = [{"id": 0, "file_name": name, "width": 96, "height": 64}]
    return json.dumps({"images": images, "annotations": [annotation], "categories": categories})


def labelme(*shapes):
    listed = [dict(zip(("label", "shape_type", "points", "group_id"), shape, strict=False)) for shape in shapes]
    return json.dumps({"version": "5", "shapes": listed, "imagePath": "..\\x.jpg", "imageHeight": 64, "imageWidth": 96})


def cvat(*images):
    labels = "<labels><label><name>cat</name></label><label><name>dog</name></label></labels>"
    size = "<original_size><width>96</width><height>64</height></original_size>"
    return (
        f"<annotations><version>1.1</version><meta><task>{labels}{size}</task></meta>\n{''.join(images)}</annotations>"
    )


JSON_A, JSON_B = coco("a.jpg", 1, [12, 16, 24, 32]), coco("b.jpg", 2, [48, 8, 24, 16])
ROBOFLOW = [
    {"id": 0, "name": "cat", "supercategory": "none"},
    {"id": 1, "name": "cat", "supercategory": "cat"},
    {"id": 2, "name": "dog", "supercategory": "cat"},
]
SPLIT_IMAGES = {"train/images/a.jpg": None, "valid/images/b.jpg": None}
SPLIT_ROWS = SPLIT_IMAGES | {"train/labels/a.txt": ROW_A, "valid/labels/b.txt": ROW_B}
LAYOUTS = {
    "voc in one folder": {
        "JPEGImages/a.jpg": None,
        "JPEGImages/b.jpg": None,
        "SegmentationClass/a.png": None,
        "Annotations/a.xml": XML_A,
        "Annotations/b.xml": XML_B,
        "ImageSets/Main/cat_train.txt": "a 1\nb -1",
        "ImageSets/Main/train.txt": "a",
        "ImageSets/Main/val.txt": "\ufeffb \r\n\r\n",
    },
    "voc with only trainval and val": {
        "JPEGImages/a.jpg": None,
        "JPEGImages/b.jpg": None,
        "Annotations/a.xml": XML_A,
        "Annotations/b.xml": XML_B,
        "ImageSets/Main/trainval.txt": "a\nb",
        "ImageSets/Main/val.txt": "b.jpg",
    },
    "voc beside the images": {"Train/a.jpg": None, "Train/A.XML": XML_A, "Test/b.jpg": None, "Test/b.jpg.xml": XML_B},
    "voc in folders of any name": {
        "фото/training/a.jpg": None,
        "фото/validation/b.jpg": None,
        "my marks/training/a.xml": XML_A,
        "my marks/val/renamed.xml": XML_B,
    },
    "voc with lists at the top": {
        "images/a.jpg": None,
        "images/b.jpg": None,
        "annotations/a.xml": XML_A,
        "annotations/b.xml": XML_B,
        "train_list.txt": "images/a.jpg annotations/a.xml",
        "val_list.txt": "b",
    },
    "voc in class folders that are named like splits or masks": {
        "train/test_tube/a.jpg": None,
        "train/test_tube/a.xml": XML_A,
        "train/test_tube/predictions.json": "[]",
        "eval/train/masks/b.jpg": None,
        "eval/train/masks/b.xml": XML_B,
    },
    "coco in one file, split by the images' folders": {
        "TrainImgs/a.jpg": None,
        "ValImgs/b.jpg": None,
        "dataset-metadata.json": '{"keywords": ["images"]}',
        "all.json": json.dumps(
            {
                "images": [{"id": 1, "file_name": "TrainImgs/a.jpg"}, {"id": 2, "file_name": "ValImgs/b.jpg"}],
                "categories": [{"id": 1, "name": "cat", "supercategory": 1}, {"id": 2, "name": "dog"}],
                "annotations": [
                    {"image_id": 1, "category_id": 1, "bbox": [12, 16, 24, 32], "area": []},
                    {"image_id": 2, "category_id": 2, "bbox": [48, 8, 24, 16]},
                ],
            }
        ),
    },
    "yolo from label studio, with lists of stems": {
        "images/a.jpg": None,
        "images/b.jpg": None,
        "classes.txt": NAMES,
        "notes.json": '{"categories": []}',
        "labels/0123abcd-a.txt": ROW_A,
        "labels/b.txt": ROW_B,
        "train_list.txt": "a",
        "val_list.txt": "b",
    },
    "coco official": {
        "train2017/a.jpg": None,
        "val2017/b.jpg": None,
        "annotations/captions_val2017.json": '{"images": []}',
        "annotations/instances_train2017.json": JSON_A,
        "annotations/instances_val2017.json": JSON_B,
    },
    "coco from roboflow": {
        "train/a.jpg": None,
        "train/_annotations.coco.json": coco("a.jpg", 1, [12, 16, 24, 32], ROBOFLOW),
        "valid/b.jpg": None,
        "valid/_annotations.coco.json": coco("b.jpg", 2, [48, 8, 24, 16], ROBOFLOW),
    },
    "coco with another machine's paths, strings and a polygon": {
        "pictures/a.jpg": None,
        "train.json": coco("C:\\old\\a.jpg", "1", ["12", "16", "24", "32"]),
        "pictures/b.jpg": None,
        "val.json": coco("/x/b.jpg", 2, [], segmentation=[[48, 8, 72, 8, 60, 24]]),
    },
    "yolo from roboflow": SPLIT_ROWS
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\nnames: [cat, dog]"},
    "yolo with windows paths": SPLIT_ROWS
    | {"set.yml": "path: D:\\pets\ntrain: train\\images\nval: val\\images\nnames:\n\t0: cat\n\t1: dog"},
    "yolo with lists and polygons": {
        "images/a.jpg": None,
        "images/b.jpg": None,
        "labels/a.txt": ROW_A,
        "first.txt": "./images/a.jpg",
        "labels/b.txt": "1 0.5 0.125 0.75 0.125 0.6 0.375",
        "second.txt": "/home/x/images/b.jpg",
        "data.yaml": "train: first.txt\nval: [second.txt]\nnames: {0: cat, 1: dog}",
    },
    "yolo with key points": SPLIT_ROWS
    | {"train/labels/a.txt": ROW_A.strip() + " 0.9 0.9", "d.yaml": "kpt_shape: [1, 2]\nnames: [cat, dog]"},
    "yolo with val and valid mixed": {
        "images/train/a.jpg": None,
        "images/val/b.jpg": None,
        "classes.txt": NAMES,
        "labels/train/a.txt": ROW_A,
        "labels/valid/b.txt": ROW_B,
        "README.txt": "Pets",
    },
    "yolo from labelimg, with a class list in each folder": {
        "train/a.jpg": None,
        "train/a.txt": ROW_A,
        "train/classes.txt": NAMES,
        "val/b.jpg": None,
        "val/b.txt": "0" + ROW_B[1:],
        "val/classes.txt": "dog\ncat",
    },
    "yolo from darknet": {
        "obj/a.jpg": None,
        "obj/b.jpg": None,
        "obj/a.txt": ROW_A,
        "obj/b.txt": ROW_B,
        "obj.names": NAMES,
        "train.txt": "data/obj/a.jpg",
        "test.txt": "data/obj/b.jpg",
        "obj.data": "classes = 2\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names",
    },
    "cvat with subsets": {
        "images/Train/a.jpg": None,
        "images/Validation/b.jpg": None,
        "annotations.xml": cvat(
            '<image name="a.jpg" subset="Train" width="96" height="64">',
            '<box label="cat" xtl="8" ytl="20" xbr="40" ybr="44" rotation="90"/></image>',
            '<image name="b.jpg" subset="Validation" width="96" height="64"><tag label="dog"/>',
            '<ellipse label="dog" cx="60" cy="16" rx="12" ry="8"/></image>',
        ),
    },
    "labelme": {
        "train/a.jpg": None,
        "train/a.json": labelme(("cat", "rectangle", [[36, 48], [12, 16]])),
        "val/b.jpg": None,
        "val/b.json": labelme(
            ("dog", "polygon", [[48, 8], [50, 9], [49, 12]], 1), ("dog", "polygon", [[72, 24], [70, 9], [60, 9]], 1)
        ),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_splits_and_boxes(layout):
    data = loaded(write_files("test_data/train", LAYOUTS[layout]))
    assert data.formats == [layout.split()[0]]
    assert (objects(data, "train"), objects(data, "val")) == (TRAIN, VAL)
    assert data.indexes["train"].classes == data.indexes["val"].classes == ("cat", "dog")
    assert [len(index) for index in data.indexes.values()] == [1, 1]


@pytest.mark.parametrize("layout", ["yolo from roboflow", "coco official", "voc in folders of any name"])
def test_a_zip_is_its_folder(layout):
    write_files("pets/My Pets", LAYOUTS[layout] | {"../__MACOSX/._a.jpg": "junk"})
    data = loaded(shutil.make_archive("pets", "zip", "pets"))
    assert objects(data) == TRAIN + VAL


def test_no_member_of_a_zip_leaves_its_folder(tmp_path):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("../../../../../../../../" + str(tmp_path / "escaped.txt"), "x")
    with pytest.raises(UserError, match="no annotations"):
        loaded("a.zip")
    assert not (tmp_path / "escaped.txt").exists()


@pytest.mark.parametrize(
    ("layout", "file"),
    [("yolo from roboflow", "data.yaml"), ("yolo from darknet", "obj.data"), ("cvat with subsets", "annotations.xml")],
)
def test_the_describing_file_stands_for_its_folder(layout, file):
    assert objects(loaded(write_files("pets", LAYOUTS[layout]) / file)) == TRAIN + VAL


def test_a_description_may_point_outside_its_folder(tmp_path):
    write_files("pets", SPLIT_ROWS)
    write_files("configs", {"p.yaml": f"path: {tmp_path}/pets\ntrain: train/images\nval: valid\nnames: [cat, dog]"})
    assert objects(loaded("configs/p.yaml")) == TRAIN + VAL


def test_files_with_one_name_in_two_splits_keep_their_own_labels():
    files = {"train/images/1.jpg": None, "val/images/1.jpg": None, "val/images/2.jpg": None, "classes.txt": NAMES}
    data = loaded(
        write_files("d", files | {"train/labels/1.txt": ROW_A, "val/labels/1.txt": ROW_B, "train/labels/2.txt": ROW_A})
    )
    assert [item[:2] for item in objects(data, "train") + objects(data, "val")] == [("1.jpg", "cat"), ("1.jpg", "dog")]
    assert "without an image" in report(data)


@pytest.mark.parametrize(("image", "label"), [("images/{}/{}.jpg", "labels/{}/{}.txt"), ("{}/{}.jpg", "{}/{}.txt")])
def test_labels_never_stray_to_another_folders_image_of_the_same_name(image, label):
    files = {image.format(kind, 1): None for kind in ("cat", "dog", "train")} | {image.format("cat", 3): None}
    files |= {label.format("cat", 1): ROW_A, label.format("train", 1): ROW_A, "classes.txt": NAMES}
    data = loaded(write_files("d", files | {label.format("dog", n): ROW_B for n in (1, 3)}))
    assert [item[:2] for item in objects(data)] == [("1.jpg", "cat"), ("1.jpg", "cat"), ("1.jpg", "dog")]
    assert "without an image" in report(data)


def test_a_path_of_a_description_that_leads_nowhere_is_reported():
    data = loaded(write_files("d", SPLIT_ROWS | {"d.yaml": "train: [train/images, more/images]\nnames: [cat, dog]"}))
    assert "d.yaml: more/images" in report(data)


def test_cvat_tracks_and_other_shapes():
    boxes = '<box frame="3" outside="0" xtl="1" ytl="2" xbr="30" ybr="40"/><box frame="4" outside="1"/>'
    track = f'<track label="cat">{boxes}</track>'
    shapes = '<polygon label="dog" points="5,6;20,7;9,30"/><mask label="dog" left="40" top="4" width="9" height="8"/>'
    image = f'<image name="x.jpg">{shapes}\n<points label="dog" points="1,1"/></image>'
    data = loaded(write_files("d", {"annotations.xml": cvat(track, image), "x.jpg": None, "frame_000003.PNG": None}))
    assert objects(data) == [
        ("frame_000003.PNG", "cat", 1, 2, 30, 40),
        ("x.jpg", "dog", 5, 6, 20, 30),
        ("x.jpg", "dog", 40, 4, 49, 12),
    ]
    assert "annotations.xml, line 3: the points 'dog'" in report(data)


def test_a_labelme_circle_is_its_square():
    root = write_files("d", {"a.jpg": None, "a.json": labelme(("cat", "circle", [[30, 30], [33, 34]]))})
    assert objects(loaded(root, "train")) == [("a.jpg", "cat", 25, 25, 35, 35)]


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 2**32))
def test_random_boxes_survive_every_format(tmp_path_factory, seed):
    boxes = random_boxes(np.random.default_rng(seed), 5, 96, 64).round(2).tolist()
    rows = "".join(f"0 {(a + c) / 192} {(b + d) / 128} {(c - a) / 96} {(d - b) / 64}\n" for a, b, c, d in boxes)
    shapes = "".join('<box label="cat" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*box) for box in boxes)
    for files in (
        {"a.txt": rows, "classes.txt": "cat"},
        {"a.xml": voc_xml("a.jpg", [("cat", box) for box in boxes])},
        {"a.json": labelme(*(("cat", "rectangle", [box[:2], box[2:]]) for box in boxes))},
        {"annotations.xml": cvat(f'<image name="a.jpg">{shapes}</image>')},
    ):
        data = loaded(write_files(tmp_path_factory.mktemp("random"), files | {"a.jpg": None}), "train")
        assert data.indexes["train"].boxes == pytest.approx(np.array(boxes))


def test_two_readings_are_named_if_they_differ_and_only_then():
    files = SPLIT_ROWS | {"classes.txt": NAMES, "train/xml/a.xml": XML_A, "valid/xml/b.xml": XML_B}
    assert objects(loaded(write_files("d", files))) == TRAIN + VAL
    write_files("d", {"valid/xml/b.xml": voc_xml("b.jpg", [CAT])})
    with pytest.raises(UserError, match=r"voc with 2 boxes, and yolo with 2.*data.format=voc or data.format=yolo"):
        loaded("d")
    assert objects(loaded("d", format="YOLO"), "val") == VAL


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": "names: [cat, dog]", "classes.txt": "dog\ncat"}, "Class 0 is 'cat' in .*data.yaml, but 'dog'"),
        ({"a.yaml": "names: [cat, dog]", "x/b.yaml": "names: [x, y]"}, "a.yaml and .*b.yaml describe different data"),
        ({"data.yaml": "nc: 3\nnames: [cat, dog]"}, "`nc` does not match the 2 names"),
        ({"classes.txt": NAMES, "train/images/a.png": None}, "could be for .*a.jpg or .*a.png"),
    ],
)
def test_what_is_ambiguous_is_never_guessed(files, message):
    with pytest.raises(UserError, match=message):
        loaded(write_files("d", SPLIT_ROWS | files))


def test_class_names_that_yaml_would_convert_stay_text():
    data = loaded(write_files("d", SPLIT_ROWS | {"data.yaml": "names: [no, 007]"}))
    assert data.indexes["train"].classes == ("no", "007")


def test_a_plugin_can_add_a_format():
    import_plugins("projects/example_plugin")
    files = {"a.jpg": None, "b.jpg": None, "train.boxes": "a cat 12 16 36 48\r\n\r\n", "Val.boxes": "b dog 48 8 72 24"}
    assert objects(loaded(write_files("d", files))) == TRAIN + VAL


def test_the_voc_recipe_joins_two_years_and_shifts_by_a_pixel(tmp_path):
    devkit = tmp_path / "data/VOCdevkit"
    write_voc(devkit / "VOC2007", trainval={"a": [DOG]}, test={"b": [(*CAT, True)]})
    write_voc(devkit / "VOC2012", trainval={"c": [CAT], "d": []}, test={"e": None})
    data = DATASETS.build(load_config("configs/yolox_voc.py").data, "data", "ImageData")
    data.load("train", "val")
    assert objects(data, "train") == [("a.jpg", "dog", 47, 7, 71, 23), ("c.jpg", "cat", 11, 15, 35, 47)]
    assert (len(data.indexes["train"]), data.indexes["val"].difficult.tolist()) == (3, [True])
    assert [len(index) for index in loaded(devkit).indexes.values()] == [3, 1]
    data.load_for_testing("2012/test", {})
    assert not data.indexes["2012/test"].labelled


@pytest.mark.parametrize(
    ("name", "kind", "counts", "dropped"),
    [
        ("bccd", "voc", [(205, 2804), (87, 1137), (72, 945)], 2),
        ("aquarium", "yolo", [(448, 3324), (127, 909), (63, 582)], 2),
        ("nuts", "voc", [(16, 152), (2, 12)], 0),
        ("coco_50", "coco", [(50, 470), (50, 382)], 0),
    ],
)
def test_real_data_sets_load_with_their_published_counts(shared, name, kind, counts, dropped):
    data = loaded(shared / name)
    assert data.formats == [kind]
    assert [(len(index), box_counts(index).sum()) for index in data.indexes.values()] == counts
    assert sum("without area" in problem.kind for problem in data.problems) == dropped
    assert not [problem for problem in data.problems if problem.severity == "error"]


def test_four_exports_of_one_set_give_the_same_273_boxes_and_split(shared):
    names = ("pascalvoc_format", "coco_format_v1", "yolo_format", "cvat_format")
    first, *others = (loaded(shared / "voc_100/gts" / name, images=str(shared / "voc_100/images")) for name in names)
    assert len(objects(first)) == 273
    for other in others:
        assert set(other.indexes["val"].files) == set(first.indexes["val"].files)
        theirs = objects(other)
        for file, label, *box in objects(first):
            twins = np.array([item[2:] for item in theirs if item[:2] == (file, label)])
            assert abs(twins - box).max(axis=1).min() <= 1
        assert len(theirs) == 273
    with pytest.raises(UserError, match=r"data.images=FOLDER"):
        loaded(shared / "voc_100/gts/yolo_format")


@pytest.mark.parametrize("labels", ["{}", "Annotations/{}"])
def test_one_name_in_many_folders_is_paired_by_folder(labels, tmp_path):
    files = {f"{labels.format(n)}/a.xml": voc_xml("a.jpg", [("x", (1, 1, 20 + n, 30))]) for n in range(12)}
    write_files(tmp_path, files)
    for n in range(12):
        write_image(tmp_path / labels.format(n).replace("Annotations", "images") / "a.jpg", (96, 64), (n * 20, 0, 0))
    index = loaded(tmp_path, val_fraction=0).indexes["train"]
    assert [int(file.split("/")[-2]) + 20 for file in index.files[index.images]] == index.boxes[:, 2].tolist()
    assert len(index) == 12
