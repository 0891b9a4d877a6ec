#!/usr/bin/env bash
# Everything that needs a GPU: its tests, then the benchmarks. It needs no data but bccd, nuscenes_12 and the weights,
# and no network once `compare.py install` has run and ResNet-18 is cached. Each part has a time limit.
set -uo pipefail
cd "$(dirname "$0")/.."
tools/python.sh -c "import torch; assert torch.cuda.is_available(), 'torch finds no GPU'" || exit
failed=0
timeout 150 tools/python.sh -m pytest -m gpu -n 6 || failed=1
timeout 350 tools/python.sh benchmarks/compare.py training || failed=1
timeout 80 tools/python.sh benchmarks/compare.py bccd || failed=1
timeout 240 tools/python.sh benchmarks/compare.py yolov5-training || failed=1
timeout 300 tools/python.sh benchmarks/compare.py torchvision || failed=1
timeout 120 tools/python.sh benchmarks/det3d.py published || failed=1
exit $failed
