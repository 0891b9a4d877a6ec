# What Detectron2's R50-FPN recipes share, at 1x, without a data set or a head.
# A stretch of the run that is below 1 is a fraction of it, written here over the published length.

load_from = "https://dl.fbaipublicfiles.com/detectron2/ImageNetPretrained/MSRA/R-50.pkl"
model = dict(
    backbone=dict(type="TimmBackbone", name="resnet50", pretrained=False, caffe_style=True, frozen_stages=2),
    neck=dict(type="FPN", channels=256),
    norm_eval="frozen",
)
test_cfg = dict(score_thr=0.05, nms_iou=0.5, max_per_img=100, multi_label=True)

data = dict(
    input_size=dict(short=800, long=1333),
    multiscale=dict(low=0.8, high=1.0, period=1),
    samples_per_gpu=2,
    train=dict(
        crowd="drop",
        difficult="learn",
        empty="drop",
        pipeline=dict(flip=dict(type="RandomFlip", prob=0.5), resize=dict(type="Resize")),
    ),
    val=dict(pipeline=dict(resize=dict(type="Resize"))),
)

optimizer = dict(type="SGD", momentum=0.9, weight_decay=1e-4)
lr_config = dict(policy="step", warmup=1 / 90, warmup_ratio=0.001, steps=(60 / 90, 80 / 90), gamma=0.1)
# For a total batch of 16, which is eight processes.
runner = dict(type="IterBasedRunner", max_iters=90_000)
workflow = [("train", 1)]
evaluation = dict(interval=1 / 9)
checkpoint_config = dict(interval=5 / 90)
precision = "auto"
