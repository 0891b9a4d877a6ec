# YOLOX-s from its authors' COCO weights, for a data set of your own: pass it with --data.
_base_ = ["../_base_/yolox.py", "../_base_/finetune.py"]

load_from = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_s.pth"
model = dict(head=dict(class_balance=0.5))
data = dict(train=dict(pipeline=dict(affine=dict(degrees=0, scale=(0.5, 1.5), shear=0))))
optimizer = dict(paramwise_cfg=dict(custom_keys=dict(class_outputs=dict(lr_mult=15))))
