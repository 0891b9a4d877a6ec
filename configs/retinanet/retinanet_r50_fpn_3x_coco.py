_base_ = ["retinanet_r50_fpn_coco.py", "../_base_/3x.py"]
