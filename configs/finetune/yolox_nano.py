# YOLOX-nano from its authors' COCO weights, for a data set of your own: pass it with --data.
_base_ = "yolox_s.py"

load_from = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_nano.pth"
model = dict(width=0.25, depthwise=True)
data = dict(input_size=416)
