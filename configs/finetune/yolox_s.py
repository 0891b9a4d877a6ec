# YOLOX-s from its authors' COCO weights, for a data set of your own: pass it with --data.
_base_ = "../_base_/yolox.py"

load_from = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_s.pth"
model = dict(backbone=dict(frozen_stages=1), head=dict(new_classes="mean"))
data = dict(
    multiscale=None,
    train=dict(
        crowd="ignore",
        difficult="ignore",
        pipeline=dict(mosaic=dict(prob=0.5), affine=dict(scale=(0.5, 1.5)), mixup=None),
    ),
)

optimizer = dict(
    type="AdamW",
    weight_decay=0.05,
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0, custom_keys=dict(class_outputs=dict(lr_mult=15))),
)
auto_scale_lr = dict(base_lr=1e-3, base_batch_size=8, rule="sqrt")
lr_config = dict(policy="linear", warmup=0.05, final_ratio=0.02)
ema = dict(horizon=0.05, ramp=0.15)
runner = dict(max_epochs=12, last_phase=0.2)
evaluation = dict(interval=0.2)
