# YOLOv5n from its authors' COCO weights, for a data set of your own: pass it with --data.
# Those weights are under the GPL-3.0, which can bind a model made from them. YOLOX's are under Apache-2.0.
_base_ = "yolov5_s.py"

load_from = "https://github.com/ultralytics/yolov5/releases/download/v7.0/yolov5n.pt"
model = dict(width=0.25)
data = dict(input_size=416)
