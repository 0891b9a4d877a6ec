_base_ = "detectron2.py"

model = dict(
    type="OneStageDetector",
    strides=(8, 16, 32),
    neck=dict(extra_levels=2, extra_by="convolution"),
    head=dict(
        type="RetinaHead",
        anchors=dict(sizes=(4, 4 * 2 ** (1 / 3), 4 * 2 ** (2 / 3)), ratios=(0.5, 1, 2)),
        matcher=dict(low=0.4, high=0.5, rescue=True),
    ),
)
auto_scale_lr = dict(base_lr=0.01, base_batch_size=16)
