# YOLOX-s as its authors train it, without a data set.
# A stretch of the run that is below 1 is a fraction of it, written here over the published length.

model = dict(
    type="OneStageDetector",
    depth=0.33,
    width=0.50,
    activation="SiLU",
    backbone=dict(type="CSPDarknet"),
    neck=dict(type="PAFPN"),
    head=dict(
        type="YOLOXHead",
        assigner=dict(type="SimOTA", rule="current"),
        box_loss=dict(type="IoULoss", weight=5.0),
    ),
)
test_cfg = dict(score_thr=0.001, nms_iou=0.65, max_per_img=None)

data = dict(
    input_size=640,
    multiscale=dict(low=0.75, high=1.25, period=10),
    samples_per_gpu=8,
    train=dict(
        crowd="drop",
        difficult="learn",
        pipeline=dict(
            mosaic=dict(type="Mosaic", prob=1.0),
            affine=dict(type="RandomAffine", degrees=10, scale=(0.1, 2.0), shear=2, translate=0.1),
            mixup=dict(type="MixUp", prob=1.0, scale=(0.5, 1.5)),
            hsv=dict(type="RandomHSV", prob=1.0),
            flip=dict(type="RandomFlip", prob=0.5),
            letterbox=dict(type="Letterbox"),
            slivers=dict(type="DropSmallBoxes", min_side=1),
        ),
    ),
    val=dict(pipeline=dict(letterbox=dict(type="Letterbox"))),
)

optimizer = dict(
    type="SGD",
    momentum=0.9,
    nesterov=True,
    weight_decay=5e-4,
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0),
)
auto_scale_lr = dict(base_lr=0.01, base_batch_size=64)
lr_config = dict(policy="yoloxwarmcos", warmup=5 / 300, final_ratio=0.05)
# Over COCO's 554,700 updates, a decay of 0.9998 and a ramp of 2,000.
ema = dict(horizon=5000 / 554_700, ramp=2000 / 554_700)

runner = dict(type="EpochBasedRunner", max_epochs=300, last_phase=15 / 300)
workflow = [("train", 1)]
evaluation = dict(interval=10 / 300)
precision = "auto"
