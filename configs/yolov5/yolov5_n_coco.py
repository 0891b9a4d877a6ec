_base_ = "yolov5_s_coco.py"

model = dict(width=0.25)
