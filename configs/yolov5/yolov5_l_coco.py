_base_ = "yolov5_m_coco.py"

model = dict(depth=1.0, width=1.0)
