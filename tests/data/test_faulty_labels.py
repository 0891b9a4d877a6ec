"""Labels as people really save them give the clean result, or a message with file, line and cause."""

import json
import os
import re
from pathlib import Path

import pytest

import toolbox
from tests.support import DEMO, loaded, objects, report, train, voc_xml, write_coco, write_files
from toolbox import UserError
from toolbox.data.catalog import remembering
from toolbox.data.formats import parsing, yolo

ROW = "0 0.25 0.5 0.25 0.5"
CLEAN = [("a.jpg", "cat", 12, 16, 36, 48)]
XML = voc_xml("a.jpg", [("cat", (12, 16, 36, 48))])
BOX = (10, 10, 30, 30)


def with_rows(rows, **more):
    return write_files("d", {"a.jpg": None, "a.txt": rows, "classes.txt": "\ufeffcat \r\n\r\ndog\r\n"} | more)


def with_xml(xml):
    return write_files("d", {"a.jpg": None, "a.xml": xml})


def refusal(root, **settings):
    with pytest.raises(UserError) as error:
        loaded(root, "train", **settings).describe()
    return str(error.value)


@pytest.mark.parametrize(
    "rows",
    [
        f"\ufeff{ROW}\r\n",
        f"\n  \n{ROW}  \r\r\n\n",
        ROW.replace(" ", "\t"),
        "0.0" + ROW[1:],
        "0.000000e+00 2.5e-01 5e-1 .25 .5",
        ROW.replace(".", ","),
        ROW.replace(" ", ","),
        ROW.replace(" ", ", "),
        ROW.replace(".", ",").replace(" ", ";"),
        f"# made by a script\n{ROW} # a cat",
    ],
)
def test_yolo_rows_as_typed(rows):
    data = loaded(with_rows(rows), "train")
    assert (objects(data), data.problems) == (CLEAN, [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 24 32 24 32", "32 looks like pixels"),
        ("2 0.5 0.5 0.1 0.1", r"2 is not one of the 2 classes of .*classes.txt, which count from 0"),
        ("0.5 0.5 0.5 0.1 0.1", "0.5 is not one of"),
        ("cat 0.5 0.5 0.1 0.1", "'cat', not a number"),
        ("0 nan 0.5 0.1 0.1", "'nan', not a number"),
        ("0 0.5 0.5 0.1", "has 4 values"),
        ("0 0.5 0.5 0.1 0.1 0.9", "has 6 values"),
    ],
)
def test_a_yolo_row_that_cannot_be_understood_stops_training(row, cause):
    assert re.search(rf"a.txt, line 3: .*{cause}", refusal(with_rows(f"{ROW}\n\n{row}")))


def test_text_in_another_encoding_is_named():
    assert re.search(r"a.txt, line 1: it is not UTF-8", refusal(with_rows(ROW.encode("utf-16"))))
    assert re.search(r"classes.txt, line 2: it is not UTF-8", refusal(with_rows(ROW, **{"classes.txt": b"a\nb\xe9"})))


@pytest.mark.parametrize(
    "xml",
    [
        "\ufeff" + XML.replace("\n", "\r\n"),
        XML.replace(">12<", "> 12.0\n<").replace(">96<", ">96.0<"),
        XML.replace(">36<", ">36,0<"),
        XML.replace(">cat<", ">\n\t<![CDATA[cat]]> <"),
        XML.replace("<annotation>", '<!-- note --><annotation xmlns="urn:x" verified="yes">'),
        XML.replace("<width>96", "<width>0").replace("<height>64</height>", ""),
        re.sub(r"</?\w+", lambda tag: tag[0].title(), XML),
        XML.replace("</object>", "<part><name>paw</name><bndbox><xmin>1</xmin></bndbox></part></object>"),
        ('<?xml version="1.0" encoding="UTF-16"?>' + XML).encode("utf-16"),
    ],
)
def test_xml_as_saved(xml):
    data = loaded(with_xml(xml), "train")
    assert (objects(data), data.problems) == (CLEAN, [])


@pytest.mark.parametrize(("encoding", "name"), [("ISO-8859-1", "café"), ("GBK", "猫"), ("windows-1251", "кот")])
def test_xml_is_read_in_the_encoding_that_it_declares(encoding, name):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>' + XML.replace("cat", name)
    assert loaded(with_xml(xml.encode(encoding)), "train").indexes["train"].classes == (name,)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(">36<", ">1,036<", "decimals or thousands"), (">36<", "><", "xmax is missing"), (">cat<", "><", "no <name>")],
)
def test_an_xml_object_that_cannot_be_understood_stops_training(old, new, cause):
    assert re.search(rf"a.xml, line 3: .*{cause}", refusal(with_xml(XML.replace(old, new))))


def test_overshoots_are_clipped_and_only_flat_boxes_dropped():
    """Pitfall 19."""
    data = loaded(with_rows(f"{ROW}\n1 0.5 0.5 1.002 0.5\n1 0.5 0.5 0 0.5"), "train")
    assert objects(data) == [*CLEAN, ("a.jpg", "dog", 0, 16, 96, 48)]
    assert re.search(r"clipped \(1\):\n.*a.txt, line 2", report(data))
    assert re.search(r"dropped \(1\):\n.*a.txt, line 3", report(data))


@pytest.mark.parametrize(("box", "cause"), [((0.1, 0.1, 0.5, 0.5), "fractions"), ((50, 30, 90, 60), "far outside")])
def test_coco_boxes_in_another_unit_or_order_stop_training(box, cause):
    assert cause in refusal(write_coco(Path("d"), {1: "a"}, train=[[(1, box)] * 6] * 2))


def test_missing_empty_and_orphan_label_files_are_told_apart():
    """Pitfall 18."""
    more = {"empty.jpg": None, "empty.txt": "", "missing.jpg": None, "orphan.txt": ROW}
    data = loaded(with_rows(ROW, **more), "train")
    assert len(data.indexes["train"]) == 3
    assert sorted(Path(problem.file).name for problem in data.problems) == ["missing.jpg", "orphan.txt"]
    assert len(loaded("d", "train", format={"unlabelled": "skip"}).indexes["train"]) == 2


def test_a_split_without_label_files_stops_training_and_shows_a_path():
    """Pitfall 18."""
    files = {"images/train/a.jpg": None, "images/val/b.jpg": None, "labels/train/a.txt": ROW, "classes.txt": "cat"}
    with pytest.raises(UserError, match=r"val has none.*labels.val.b\.txt"):
        train(write_files("d", files))


def test_a_mostly_unlabelled_yolo_set_must_say_what_that_means():
    assert "21 of 22 images have no label file" in refusal(with_rows(ROW, **{f"{n}.jpg": None for n in range(21)}))


def test_every_bad_file_is_listed_at_once_and_a_few_are_skipped(logged):
    """Pitfall 21."""
    root = write_files(
        "d", {f"train/{n}.{kind}": XML if kind == "xml" else None for n in "abcd" for kind in ("png", "xml")}
    )
    write_files(
        root, {"train/a.png": b"", "train/b.png": (root / "train/b.png").read_bytes()[:400], "train/c.xml": XML + "x"}
    )
    write_files(root, {"val/e.jpg": None, "val/e.xml": XML, "val/f.jpg": b"", "val/f.xml": XML})
    assert train(root, {"runner.max_epochs": 1}).checkpoint.exists()
    warning = next(line for line in logged if "left out (4)" in line)
    assert all(
        name in warning for name in ("a.png: the file is empty", "b.png: it is damaged", "c.xml, line 7", "f.jpg")
    )
    write_files(root, {"train/g.png": b"", "train/g.xml": XML})
    assert "4 images of train cannot be used" in refusal(root)


def test_annotation_ids_do_not_matter_and_image_ids_must_differ():
    """Pitfall 15."""
    root = write_coco(Path("d"), {1: "a"}, train=[[(1, BOX, {"id": 0})] * 2, [(1, BOX)]], val=[[(1, BOX)]])
    assert len(objects(loaded(root), "train")) == 3
    file = root / "annotations/instances_train.json"
    file.write_text(file.read_text().replace('{"id": 2, "file_name"', '{"id": 1, "file_name"'))
    assert "image id 1 is both 1.png and 2.png" in refusal(root)


def test_a_bare_coco_file_with_string_ids_trains_and_scores():
    """Pitfall 16."""
    content = {
        "images": [{"id": "first", "file_name": "a.jpg"}],
        "annotations": [{"image_id": "first", "category_id": 5, "bbox": BOX}],
        "categories": [{"id": 5, "name": "a"}],
    }
    root = write_files(
        "d", {"a.jpg": None, "train.json": json.dumps(content), "val.json": "\ufeff" + json.dumps(content)}
    )
    run = train(root, {"runner.max_epochs": 1, "test_cfg.score_thr": 0})
    toolbox.evaluate(DEMO, run.checkpoint, root, work_dir="out", cfg_options={"test_cfg.score_thr": 0})
    assert json.loads(Path("out/detections.json").read_text())[0]["image_id"] == "first"


def test_broken_json_names_its_line():
    assert "train.json, line 3" in refusal(write_files("d", {"train.json": '{"images": [],\n"categories": [\n,]}'}))


def test_a_corrected_label_is_never_served_from_the_cache(monkeypatch):
    """Pitfall 23."""
    monkeypatch.setattr(remembering, "SLOW_SECONDS", 0)
    root = with_rows(f"{ROW}\n0 0.5 0.5 0 0")
    first = loaded(root, "train")
    with monkeypatch.context() as patch:
        patch.setattr(yolo, "_add_rows", None)
        again = loaded(root, "train")
    assert (objects(again), again.problems) == (CLEAN, first.problems)

    before = (root / "a.txt").stat()
    (root / "a.txt").write_text(f"1{ROW[1:]}\n0 0.5 0.5 0 0")
    os.utime(root / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert objects(loaded(root, "train"))[0][1] == "dog"
    (root / "classes.txt").write_text("cat\nfox")
    assert objects(loaded(root, "train"))[0][1] == "fox"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xml", '<!DOCTYPE annotation [<!ENTITY e "cat">]>' + XML.replace("cat", "&e;"), "entities"),
        ("a.xml", '<!DOCTYPE annotation [<!ENTITY e SYSTEM "n.txt">]>' + XML.replace("cat", "&e;"), "entities"),
        ("a.xml", "<annotation>" + "<a>" * 100 + "</a>" * 100 + "</annotation>", "nest 64 deep"),
        ("a.xml", "<annotation>" + "<a>" * 5000, "depth"),
        ("a.json", '{"images": [], "info": ' + "[" * 200_000, "nested"),
        ("data.yaml", "names: !!python/object/apply:os.mkdir [ran]", "tag .* is not allowed"),
        ("data.yaml", "names: " + "[" * 5000, "nested more than 64"),
        ("data.yaml", "a: &a [x, x]\nb: &b [*a, *a]\nnames: [*b, *b]", "must be a list of names"),
    ],
    ids=range(8),
)
def test_nothing_in_a_file_is_expanded_or_run(name, content, cause):
    assert re.search(f"{name}.*{cause}", refusal(write_files("d", {"a.jpg": None, name: content})))
    assert not Path("ran").exists()


def test_a_label_file_past_the_limit_is_refused_unread():
    root = with_rows(ROW + "\n")
    os.truncate(root / "a.txt", parsing.MAX_SMALL_BYTES + 1)
    assert "a.txt: it is larger than 16 MB" in refusal(root)


def test_class_names_are_one_printable_line_and_never_empty():
    root = write_coco(Path("d"), {1: "cafe\u0301\0", 2: "\x1b[32mred\nlight "}, train=[[(1, BOX), (2, BOX)]])
    assert loaded(root, "train").indexes["train"].classes == ("caf\u00e9", "red light")
    assert "category id 1 has no name" in refusal(write_coco(root, {1: " "}, train=[[(1, BOX)]]))
    assert "names no class" in refusal(write_files("e", {"a.jpg": None, "a.txt": ROW, "classes.txt": ""}))
