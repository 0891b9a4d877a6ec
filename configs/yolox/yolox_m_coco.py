_base_ = "yolox_s_coco.py"

model = dict(depth=0.67, width=0.75)
