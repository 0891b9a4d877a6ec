# A slim RetinaNet on an ImageNet ResNet-18, for a data set of your own: pass it with --data.
_base_ = "../_base_/finetune_r18.py"

model = dict(
    type="OneStageDetector",
    head=dict(type="RetinaHead", depth=2, normalised=True, anchors=dict(sizes=(2.8, 4, 5.6)), class_balance=0.5),
)
