_base_ = ["../_base_/retinanet.py", "../_base_/coco.py"]
