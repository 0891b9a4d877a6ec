_base_ = "yolox_s_coco.py"

model = dict(depth=1.0, width=1.0)
