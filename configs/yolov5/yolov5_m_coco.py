# From this size up, the authors use hyp.scratch-high. Its copy-paste needs polygons, and is left out.
_base_ = "yolov5_s_coco.py"

model = dict(depth=0.67, width=0.75, head=dict(loss=dict(obj=0.7, cls=0.3)))
data = dict(train=dict(pipeline=dict(affine=dict(scale=(0.1, 1.9)), mixup=dict(prob=0.1))))
lr_config = dict(final_ratio=0.1)
