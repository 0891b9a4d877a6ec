_base_ = "../_base_/yolox.py"

data = dict(root="data/coco", train=dict(split="train2017"), val=dict(split="val2017"), test=dict(split="test-dev2017"))
