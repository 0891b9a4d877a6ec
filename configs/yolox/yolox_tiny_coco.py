_base_ = "yolox_s_coco.py"

model = dict(width=0.375)
data = dict(
    input_size=416,
    multiscale=dict(low=320 / 416, high=640 / 416),
    train=dict(pipeline=dict(affine=dict(scale=(0.5, 1.5)), mixup=None)),
)
