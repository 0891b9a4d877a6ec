# COCO 2017, where `detbox download-data coco` puts it.
data = dict(root="data/coco", train=dict(split="train2017"), val=dict(split="val2017"), test=dict(split="test-dev2017"))
