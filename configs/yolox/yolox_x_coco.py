_base_ = "yolox_s_coco.py"

model = dict(depth=1.33, width=1.25)
