# YOLOX-s from its authors' COCO weights, for a data set of your own: pass it with --data.
# docs/performance.md says what each choice gains.
_base_ = "../_base_/yolox.py"

load_from = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_s.pth"
model = dict(norm_eval="auto", backbone=dict(frozen_stages=2), head=dict(new_classes="mean", class_balance=0.5))
data = dict(
    multiscale=None,
    progressive=dict(start=0.6, until=0.5),
    rect=True,
    train=dict(
        crowd="ignore",
        difficult="ignore",
        pipeline=dict(mosaic=dict(prob=0.75), affine=dict(degrees=0, scale=(0.5, 1.5), shear=0), mixup=None),
    ),
)

optimizer = dict(
    type="Muon",
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0, custom_keys=dict(class_outputs=dict(lr_mult=15))),
)
auto_scale_lr = dict(base_lr=1e-3, base_batch_size=8, rule="sqrt")
lr_config = dict(policy="linear", warmup=0.05, final_ratio=0.02, sqrt_after=200)
ema = dict(horizon=0.1, ramp=0.15)
runner = dict(max_epochs="auto", last_phase=0.15)
evaluation = dict(interval=0.2)
