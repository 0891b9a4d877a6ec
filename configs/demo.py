# A very small YOLOX that learns the demo's shapes from random weights.
_base_ = "finetune/yolox_s.py"

load_from = None
model = dict(width=0.125, norm_eval=False, backbone=dict(frozen_stages=0))
data = dict(input_size=dict(width=192, height=128), progressive=None)
optimizer = dict(paramwise_cfg=dict(custom_keys=dict(class_outputs=dict(lr_mult=8))))
auto_scale_lr = dict(base_lr=1e-2)
lr_config = dict(sqrt_after=None)
ema = dict(horizon=0.05)
runner = dict(max_epochs=6)
