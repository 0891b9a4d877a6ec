"""The memory of a run's whole process tree, over very many records. A benchmark has more of them."""

import json
import re
from multiprocessing import active_children
from pathlib import Path

import torch

import toolbox
from tests.support import DEMO, photo
from toolbox.engine.hooks import Hook
from toolbox.registry import HOOKS, MODELS


class Trivial(torch.nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(num_classes))

    def forward(self, images):
        return self.weight * images[0, 0, 0, 0]

    def loss(self, raw, targets, progress):
        return {"loss_any": raw.square().mean() / 1e4}


def memory_by_epoch(folder, records, epochs, field="Pss"):
    """The proportional set size of the run and its four workers, in bytes, after each epoch."""

    class Weigh(Hook):
        def after_train_iter(self, runner, batch_idx, **_):
            # Not at the very end, where the last epoch's workers have nothing left to fetch.
            if batch_idx == runner.epoch_length - 20:
                family = ["self", *(worker.pid for worker in active_children())]
                text = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in family)
                sizes.append(1024 * sum(map(int, re.findall(rf"^{field}: +(\d+)", text, re.MULTILINE))))

    (folder / "train").mkdir(parents=True)
    for number in range(records):
        (folder / f"train/{number}.jpg").write_bytes(photo(number, (16, 16)).tobytes("jpeg", "RGB"))
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 16, "height": 16} for n in range(records)]
    boxes = [{"id": n, "image_id": n // 5, "category_id": 1, "bbox": [n % 5, 2, 9, 9]} for n in range(5 * records)]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]}
    (folder / "train.json").write_text(json.dumps(content))
    del images, boxes, content
    HOOKS.register_module(module=Weigh, force=True)
    MODELS.register_module(module=Trivial, force=True)
    sizes, options = [], {"model": {"type": "Trivial"}, "optimizer": {"type": "SGD", "lr": 0.01}, "report": None}
    options |= {"data.input_size": 32, "data.samples_per_gpu": 64, "data.workers_per_gpu": 4, "log_level": "ERROR"}
    options |= {"data.train.pipeline": [{"type": "Letterbox"}], "custom_hooks": [{"type": "Weigh"}]}
    options["runner.max_epochs"] = epochs
    toolbox.train(DEMO, folder, work_dir=folder.parent / "run", validate=False, device="cpu", cfg_options=options)
    return sizes
