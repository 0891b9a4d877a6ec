#!/usr/bin/env bash
# Installs a wheel, or with the argument `git` this repository's last commit, into a clean environment outside the
# checkout, and uses every part there. It needs a network, and about ten minutes.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
place="$(mktemp -d)"
trap 'rm -rf "$place"' EXIT
cd "$place"
unset PYTHONPATH
python3 -m venv env
source env/bin/activate
if [[ "${1:-wheel}" == git ]]; then
    pip install -q "git+file://$root@$(git -C "$root" rev-parse HEAD)"
else
    git clone -q "$root" source
    pip wheel -q --no-deps -w dist ./source
    rm -rf source
    pip install -q dist/*.whl
fi
set -x
time detbox --help >/dev/null
detbox demo | tail -3
data=work_dirs/demo/data
short=(runner.max_epochs=1 data.input_size=64 report=None)
detbox train configs/yolox/yolox_nano_coco.py --data $data --gpus 2 --cfg-options "${short[@]}" | tail -1

shipped="$(python -c 'from toolbox.files import SHIPPED; print(SHIPPED)')"
PYTHONPATH="$shipped/projects" python -c 'import pathlib, det3d_plugin.data.scenes as s; s.draw_scenes(pathlib.Path("scenes"), train=4, val=2)'
detbox train projects/configs/obj_dgcnn/tiny.py --data scenes --cfg-options runner.max_iters=2 | tail -1
detbox predict work_dirs/tiny/weights/best.pt scenes/points

cp -r "$shipped/projects/example_plugin" my_plugin
detbox train configs/demo.py --data $data --work-dir own --cfg-options "${short[@]}" plugin_dir=my_plugin \
    model.backbone.type=PlainBackbone | tail -1
detbox predict own/weights/best.pt $data/val --plugin-dir my_plugin
remedy="$(detbox export own/weights/best.pt --plugin-dir my_plugin 2>&1 | grep -o 'pip install.*' || true)"
$remedy -q
detbox export own/weights/best.pt --plugin-dir my_plugin
detbox predict own/weights/best.onnx $data/val
