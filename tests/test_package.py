import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support import DEMO, ROOT, train


def test_the_wheel_is_pure_python_and_trains_outside_the_checkout(shapes, tmp_path):
    """Pitfall 1."""
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=_all_but_the_package)
    subprocess.run([sys.executable, "-m", "build", "-wn", "-o", "dist", source], check=True, capture_output=True)
    (wheel,) = Path("dist").glob("detbox-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
        assert {file.relative_to(source).as_posix() for file in source.glob("toolbox/**/*.py")} <= {*archive.namelist()}
    shutil.rmtree(source)

    options = ["plugin_dir=projects/example_plugin", "model.backbone.type=PlainBackbone", "runner.max_epochs=1"]
    script = "import sys, toolbox.cli, toolbox.files as f; print(f.SHIPPED); sys.exit(toolbox.cli.main())"
    arguments = ["train", "configs/yolox/yolox_nano_coco.py", "--data", shapes, "--cfg-options", "data.input_size=64"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PATH": ""}  # so no compiler, and no git
    done = subprocess.run([sys.executable, "-c", script, *arguments, *options], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.decode().splitlines()[0]) == tmp_path / "site/toolbox/shipped"


def _all_but_the_package(folder, names):
    wanted = {"toolbox", "configs", "projects", "requirements", "setup.cfg", "pyproject.toml", "README.md", "LICENSE"}
    return set(names) - wanted if Path(folder) == ROOT else {"__pycache__"}


def test_commands_that_need_no_model_do_not_import_torch(shapes):
    run, given = train(shapes, {"runner.max_epochs": 1, "report": {}}), [DEMO, "--data", str(shapes)]
    commands = [["print-config", "configs/yolox_voc.py"], ["browse-data", *given], ["compare", str(run.work_dir)]]
    commands += [["test", *given, "--detections", str(run.work_dir / "detections.json")]]
    script = "import sys, toolbox.apis.downloading, toolbox.cli as c; "
    script += f"print(list(map(c.main, {commands})), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("[0, 0, 0, 0] False\n")
