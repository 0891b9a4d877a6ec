# YOLOv5s as its authors train it (hyp.scratch-low), without a data set.
# A stretch of the run that is below 1 is a fraction of it, written here over the published length.

model = dict(
    type="OneStageDetector",
    depth=0.33,
    width=0.50,
    activation="SiLU",
    rgb=True,
    std=(255, 255, 255),
    backbone=dict(type="CSPDarknet", layout="yolov5"),
    neck=dict(type="PAFPN"),
    head=dict(
        type="YOLOv5Head",
        autoanchor=True,
        assigner=dict(type="AnchorMatcher", max_ratio=4.0),
        loss=dict(type="YOLOv5Loss", box=0.05, obj=1.0, cls=0.5, label_smoothing=0, iou_ratio=1),
    ),
)
test_cfg = dict(score_thr=0.001, nms_iou=0.65, max_per_img=300, multi_label=True)

data = dict(
    input_size=640,
    rect="val",
    rect_margin=16,
    samples_per_gpu=16,
    train=dict(
        crowd="drop",
        difficult="learn",
        pipeline=dict(
            mosaic=dict(type="Mosaic", prob=1.0, shuffled=True),
            affine=dict(
                type="RandomAffine",
                degrees=0,
                scale=(0.5, 1.5),
                shear=0,
                translate=0.1,
                centred=True,
                min_visible=0.1,
                mosaic_only=False,
            ),
            mixup=dict(type="MosaicMixUp", prob=0.0),
            hsv=dict(type="RandomHSVGain", hue=0.015, saturation=0.7, value=0.4),
            flip=dict(type="RandomFlip", prob=0.5),
            letterbox=dict(type="Letterbox", centred=True),
            slivers=dict(type="DropSmallBoxes", min_side=2, max_aspect=100),
        ),
    ),
    val=dict(pipeline=dict(letterbox=dict(type="Letterbox", centred=True))),
)

optimizer = dict(
    type="SGD",
    momentum=0.937,
    nesterov=True,
    weight_decay=5e-4,
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0),
)
optimizer_config = dict(nominal_batch=64, grad_clip=dict(max_norm=10))
auto_scale_lr = dict(base_lr=0.01, base_batch_size=64, rule="fixed")
lr_config = dict(policy="linear", warmup=3 / 300, warmup_bias_lr=0.1, final_ratio=0.01)
momentum_config = dict(policy="constant", warmup=3 / 300, warmup_ratio=0.8 / 0.937)
# Over COCO's 554,700 updates, a decay of 0.9999 and a ramp of 2,000.
ema = dict(horizon=10_000 / 554_700, ramp=2000 / 554_700)

runner = dict(type="EpochBasedRunner", max_epochs=300)
workflow = [("train", 1)]
evaluation = dict(save_best=dict(mAP=0.9, mAP50=0.1), patience=100, losses=True)
precision = "auto"
