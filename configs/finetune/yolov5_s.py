# YOLOv5s from its authors' COCO weights, for a data set of your own: pass it with --data.
# Those weights are under the GPL-3.0, which can bind a model made from them. YOLOX's are under Apache-2.0.
_base_ = ["../_base_/yolov5.py", "../_base_/finetune.py"]

load_from = "https://github.com/ultralytics/yolov5/releases/download/v7.0/yolov5s.pt"
# The loaded box outputs are measured against the loaded anchors, so those are given up only if they fit badly.
model = dict(head=dict(autoanchor=0.9, loss=dict(class_balance=0.5)))
test_cfg = dict(multi_label=False)
data = dict(rect_margin=0, train=dict(pipeline=dict(affine=dict(mosaic_only=True))))
optimizer = dict(paramwise_cfg=dict(custom_keys={"head.outputs": dict(lr_mult=5)}))
optimizer_config = momentum_config = None
auto_scale_lr = dict(base_lr=5e-4)
lr_config = dict(warmup_bias_lr=None)
evaluation = dict(save_best=None, patience=None)
