# What the recipes on an ImageNet ResNet-18 share.

model = dict(
    strides=(8, 16, 32),
    backbone=dict(type="TimmBackbone", name="resnet18.a1_in1k", frozen_stages=2),
    neck=dict(type="FPN", channels=96, extra_levels=1),
    norm_eval="frozen",
)
test_cfg = dict(score_thr=0.01, nms_iou=0.5, max_per_img=300)
data = dict(
    input_size=416,
    rect=True,
    samples_per_gpu=4,
    train=dict(
        pipeline=dict(
            affine=dict(
                type="RandomAffine",
                degrees=0,
                scale=(0.8, 1.25),
                shear=0,
                centred=True,
                min_visible=0.3,
                mosaic_only=False,
            ),
            hsv=dict(type="RandomHSV"),
            flip=dict(type="RandomFlip", prob=0.5),
            letterbox=dict(type="Letterbox"),
            slivers=dict(type="DropSmallBoxes", min_side=1),
        ),
    ),
    val=dict(pipeline=dict(letterbox=dict(type="Letterbox"))),
)

optimizer = dict(type="AdamW", weight_decay=0.05, paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0))
auto_scale_lr = dict(base_lr=5e-4, base_batch_size=4, rule="sqrt")
lr_config = dict(policy="linear", warmup=0.1, final_ratio=0.02)
ema = dict(horizon=0.05, ramp=0.15)
runner = dict(type="EpochBasedRunner", max_epochs="auto")
evaluation = dict(interval=0.2, losses=True)
