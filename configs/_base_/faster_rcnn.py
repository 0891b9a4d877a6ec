_base_ = "detectron2.py"

model = dict(
    type="TwoStageDetector",
    strides=(4, 8, 16, 32),
    neck=dict(extra_levels=1, extra_by="subsampling"),
    rpn=dict(
        type="RPN",
        anchors=dict(sizes=(8,), ratios=(0.5, 1, 2)),
        matcher=dict(low=0.3, high=0.7, rescue=True),
        sampler=dict(count=256, positive_share=0.5),
    ),
    head=dict(type="RoIHead", matcher=dict(low=0.5, high=0.5), sampler=dict(count=512, positive_share=0.25)),
)
auto_scale_lr = dict(base_lr=0.02, base_batch_size=16)
