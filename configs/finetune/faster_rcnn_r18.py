# A slim Faster R-CNN on an ImageNet ResNet-18, for a data set of your own: pass it with --data.
_base_ = "../_base_/finetune_r18.py"

model = dict(
    type="TwoStageDetector",
    rpn=dict(
        type="RPN",
        anchors=dict(sizes=(2.5, 4, 6)),
        candidates=500,
        proposals=300,
        test_candidates=500,
        test_proposals=300,
    ),
    head=dict(type="RoIHead", hidden=256, sampler=dict(count=128, positive_share=0.5), class_balance=0.5),
)
test_cfg = dict(score_thr=0.001, nms_iou=0.4)
data = dict(samples_per_gpu=2)
auto_scale_lr = dict(base_lr=5e-4, base_batch_size=2)
