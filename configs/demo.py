# A very small YOLOX that learns the demo's shapes from random weights.
_base_ = "finetune/yolox_s.py"

load_from = None
model = dict(width=0.125, backbone=dict(frozen_stages=0))
data = dict(input_size=dict(width=192, height=128), train=dict(pipeline=dict(affine=dict(degrees=0, shear=0))))
auto_scale_lr = dict(base_lr=4e-3)
runner = dict(max_epochs=10)
