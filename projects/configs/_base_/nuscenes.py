# What the published 3D recipes share.

plugin = True
plugin_dir = "projects/det3d_plugin"

data = dict(type="FrameData", root="data/nuscenes", train=dict(empty="drop", unknown_velocity="zero"))
test_cfg = dict(score_thr=0.0, max_per_img=300)
optimizer = dict(type="AdamW", weight_decay=0.01)
optimizer_config = dict(grad_clip=dict(max_norm=35))
evaluation = dict(interval=0.1)
precision = "fp32"
compile = False
