from pathlib import Path

from tests.support import DEMO, TINY, runner_for
from toolbox.apis.profiling import PARTS, advice, profile_step


def test_every_part_of_a_real_step_is_reported_and_nothing_is_saved(shapes, logged):
    seconds = profile_step(DEMO, shapes, TINY, None, "cpu", steps=2)
    assert list(seconds) == list(PARTS)
    assert any("| backward" in line for line in logged)
    assert not Path("work_dirs").exists()


def test_advice_names_the_setting_for_the_part_that_is_slow(shapes):
    def said(options, **shares):
        return " ".join(advice(runner_for(shapes, options), dict.fromkeys(PARTS, 0.01) | shares))

    assert "data.cache=True" in said({"data.cache": False}, data=0.6)
    assert "data.cache" not in said({}, data=0.6)
    assert "data.samples_per_gpu" in said({}, optimizer=0.3)
    assert "data.input_size" in said({}, backward=0.6)
