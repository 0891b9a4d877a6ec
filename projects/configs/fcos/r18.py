# A slim FCOS on an ImageNet ResNet-18, for a data set of your own: pass it with --data.
_base_ = "configs/_base_/finetune_r18.py"

plugin = True
plugin_dir = "projects/fcos_plugin"

model = dict(type="OneStageDetector", head=dict(type="FCOSHead", depth=2, class_balance=0.5))
test_cfg = dict(score_thr=0.05, nms_iou=0.6)
