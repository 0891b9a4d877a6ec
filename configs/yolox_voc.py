# YOLOX-s on PASCAL VOC, as published.
_base_ = "_base_/yolox.py"

data = dict(
    root="data/VOCdevkit",
    format=dict(type="voc", one_based=True),
    train=dict(split=["2007/trainval", "2012/trainval"]),
    val=dict(split="2007/test"),
    test=dict(split="2007/test"),
)
lr_config = dict(warmup=1 / 300)
# Over VOC's 77,700 updates, a decay of 0.9998 and a ramp of 2,000.
ema = dict(horizon=5000 / 77_700, ramp=2000 / 77_700)
evaluation = dict(metric=["coco", "voc"])
