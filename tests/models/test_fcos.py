import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import random_targets
from toolbox.config import import_plugins
from toolbox.models.grid import Grid

import_plugins("projects/fcos_plugin")


@given(st.integers(0, 999), st.sampled_from([0, 3, 70]))
def test_cells_are_assigned_as_in_the_paper(seed, count):
    from fcos_plugin.assigner import Assigner, centreness, centres

    grid = Grid.of([torch.zeros(1, 1, 192 // stride, 256 // stride) for stride in (16, 32, 64)], (16, 32, 64))
    targets, ranges = random_targets(np.random.default_rng(seed), [count], 256, 192, 2), {16: 0, 32: 32, 64: 64}
    (objects,), (positive,) = Assigner(reach=2)(grid, targets)
    for cell, ((x, y), (stride,)) in enumerate(zip(centres(grid).tolist(), grid.strides.tolist(), strict=True)):
        fitting = []
        for row, (x0, y0, x1, y1) in enumerate(targets.boxes[0, :count].tolist()):
            sides = left, top, right, bottom = x - x0, y - y0, x1 - x, y1 - y
            is_near = max(abs(left - right), abs(top - bottom)) / 2 < 1.5 * stride
            if min(sides) > 0 and is_near and ranges[stride] < max(sides) <= ranges.get(2 * stride, 1e9):
                quality = (min(left, right) / max(left, right) * min(top, bottom) / max(top, bottom)) ** 0.5
                fitting.append(((x1 - x0) * (y1 - y0), row, quality))
        assert bool(positive[cell]) == bool(fitting)
        if fitting:
            assert objects[cell] == min(fitting)[1]
            assert abs(centreness(centres(grid)[cell], targets.boxes[0, objects[cell]]) - min(fitting)[2]) < 1e-4
