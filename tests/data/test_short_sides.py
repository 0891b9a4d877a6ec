import numpy as np
import pytest
from PIL import Image

from tests.support import loaded, photo, write_coco
from toolbox.structures.process import Process
from toolbox.structures.schedule import Schedule

SETTINGS = {"input_size": {"short": 160, "long": 250}, "samples_per_gpu": 2, "cache": False}
RESIZE = {"pipeline": [{"type": "Resize"}]}


@pytest.fixture
def roots(tmp_path):
    images = [[(1, (30, 30, 60, 90))]] * 4
    sizes = {"wide": (400, 301), "tall": (200, 600)}
    roots = [
        write_coco(tmp_path / name, {1: "a"}, size, train=[*images, []], val=images[:1]) for name, size in sizes.items()
    ]
    photo(0, sizes["wide"]).save(roots[0] / "val/1.png")
    return roots


def test_the_short_side_is_met_unless_the_long_one_forbids_and_the_pixels_are_pillows(roots):
    wide, tall = loaded(roots, val=RESIZE, **SETTINGS).eval_loader("val", Process())
    assert (wide.size, tall.size) == ("224x160", "96x256")
    expected = np.asarray(Image.open(roots[0] / "val/1.png").resize((213, 160), Image.Resampling.BILINEAR))
    assert (wide.inputs["images"][0, :, :, :213].permute(1, 2, 0).numpy()[..., ::-1] == expected).all()
    assert tall.targets.boxes[0, 0].tolist() == pytest.approx([30 * 83 / 200, 12.5, 90 * 83 / 200, 50])


def test_batches_are_all_wide_or_all_tall_at_a_drawn_short_side_and_without_empty_images(roots):
    data = loaded(roots, train=RESIZE | {"empty": "drop"}, multiscale={"low": 0.8, "high": 1, "period": 1}, **SETTINGS)
    batches = list(data.train_loader(Schedule(6, 4), 0, 0, Process()))
    assert {batch.size for batch in batches} == {"192x128", "224x160", "96x256"}
    assert all(batch.targets.valid[:, 0].all() for batch in batches)
