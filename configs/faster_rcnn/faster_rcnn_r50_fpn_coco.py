_base_ = ["../_base_/faster_rcnn.py", "../_base_/coco.py"]
