# Detectron2's 3x schedule. It follows a 1x recipe.
lr_config = dict(warmup=1 / 270, steps=(210 / 270, 250 / 270))
runner = dict(max_iters=270_000)
