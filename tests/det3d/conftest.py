import pytest

from toolbox.config import import_plugins

import_plugins("projects/det3d_plugin")


@pytest.fixture(scope="session")
def nuscenes(shared):
    return shared / "nuscenes_12"


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Four training and three validation frames in the plain format, with points and four cameras."""
    from det3d_plugin.data.scenes import draw_scenes

    return draw_scenes(tmp_path_factory.mktemp("scenes"), train=4, val=3)
