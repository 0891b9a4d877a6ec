#!/usr/bin/env bash
# Everything that needs a GPU: its tests, then the benchmarks. Needs no network, and no data but bccd and the weights.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/python.sh -c "import torch; assert torch.cuda.is_available(), 'torch finds no GPU'"
tools/python.sh -m pytest -m gpu
tools/python.sh benchmarks/step.py
tools/python.sh benchmarks/recipes.py finetune
