_base_ = ["../_base_/yolov5.py", "../_base_/coco.py"]
