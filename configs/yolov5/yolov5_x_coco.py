_base_ = "yolov5_m_coco.py"

model = dict(depth=1.33, width=1.25)
