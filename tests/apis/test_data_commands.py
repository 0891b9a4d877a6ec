import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.support import DEMO, ROOT, loaded, write_files, write_voc
from toolbox.apis import downloading
from toolbox.cli import main


def test_check_data_prints_json_alone_and_needs_no_torch(shapes):
    script = "import sys, toolbox.cli as c; code = c.main(sys.argv[1:]); sys.exit(code or 'torch' in sys.modules)"
    summary = json.loads(subprocess.check_output([sys.executable, "-c", script, "check-data", shapes, "--json"]))
    truth = json.loads((shapes / "annotations/instances_val.json").read_text())
    assert list(summary) == ["format", "classes", "splits", "problems"]
    assert (summary["format"], summary["classes"], summary["problems"]) == (
        "coco",
        ["circle", "square", "triangle"],
        [],
    )
    assert summary["splits"]["val"] == {"images": 5, "boxes": len(truth["annotations"])}


def test_check_data_lists_every_problem_and_fails_if_training_would(capsys):
    files = {f"{n}.jpg": None for n in "abcd"} | {"a.txt": "0 .5 .5 .2 .2", "d.txt": "0 .5 .5 .3 .3"}
    write_files("d", files | {"b.txt": "0 50 50 20 20", "c.txt": "\n7 .5 .5 .2 .2", "classes.txt": "cat"})
    assert main(["check-data", "d", "--json"]) == 2
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert [(Path(p["file"]).name, p["line"], p["severity"]) for p in problems] == [
        ("b.txt", 1, "error"),
        ("c.txt", 2, "error"),
    ]
    assert main(["check-data", "nowhere", "--json"]) == 2
    assert "no data set at nowhere" in json.loads(capsys.readouterr().out)["problems"][0]["message"]


def test_browse_data_draws_samples_at_the_input_size(shapes):
    assert main(["browse-data", DEMO, "--data", str(shapes), "--count", "10", "--out-dir", "out"]) == 0
    assert [Image.open(file).size for file in Path("out").iterdir()] == [(192, 128)] * 10
    assert main(["browse-data", DEMO, "--data", str(shapes), "--out-dir", "out"]) == 2


@pytest.fixture
def voc_archive(monkeypatch):
    image = {"a": [("cat", (1, 1, 30, 30))]}
    write_voc(Path("source/VOCdevkit/VOC2007"), trainval=image, test={"b": image["a"]})
    archive = Path(shutil.make_archive("voc", "tar", "source"))
    monkeypatch.setitem(downloading.ARCHIVES, "voc", {"voc.tar": hashlib.md5(archive.read_bytes()).hexdigest()})
    return archive


def test_download_data_unpacks_where_the_recipe_looks_and_only_once(server, voc_archive):
    assert main(["download-data", "voc", "--mirror", server]) == 0
    assert [len(index) for index in loaded("data/VOCdevkit").indexes.values()] == [1, 1]
    voc_archive.unlink(), shutil.rmtree("data/VOCdevkit/VOC2007/ImageSets")
    assert main(["download-data", "voc", "--mirror", server]) == 0
    assert not Path("data/VOCdevkit/VOC2007/ImageSets").exists()


def test_a_download_with_the_wrong_checksum_is_not_unpacked(server, voc_archive, capsys):
    voc_archive.write_bytes(voc_archive.read_bytes() + b"\0")
    assert main(["download-data", "voc", "--mirror", server]) == 2
    assert "checksum is wrong" in capsys.readouterr().err
    assert not Path("data/VOCdevkit").exists()


def test_every_command_has_its_script():
    for script in ROOT.glob("tools/*.py"):
        assert f"detbox {script.stem.replace('_', '-')}" in subprocess.check_output(
            [sys.executable, script, "-h"], text=True
        )
