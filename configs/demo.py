# A very small YOLOX that learns the demo's shapes from random weights.
_base_ = "finetune/yolox_s.py"

load_from = None
model = dict(width=0.125, norm_eval=False, backbone=dict(frozen_stages=0))
data = dict(input_size=dict(width=192, height=128), progressive=None)
auto_scale_lr = dict(base_lr=2e-2)
runner = dict(max_epochs=6)
