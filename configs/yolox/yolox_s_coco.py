_base_ = ["../_base_/yolox.py", "../_base_/coco.py"]
