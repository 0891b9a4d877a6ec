_base_ = "yolox_tiny_coco.py"

model = dict(width=0.25, depthwise=True)
data = dict(train=dict(pipeline=dict(mosaic=dict(prob=0.5))))
