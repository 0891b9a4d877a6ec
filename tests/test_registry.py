import pytest

from toolbox import UserError
from toolbox.registry import MODELS, PositiveInt, Registry


class Base:
    def __init__(self, classes: int, depth: PositiveInt = 1):
        self.classes, self.depth = classes, depth


class Child(Base):
    def __init__(self, extra=0, **arguments):
        super().__init__(**arguments)


@pytest.fixture
def registry():
    registry = Registry("part")
    registry.register_module(module=Base)
    registry.register_module(module=Child)
    return registry


@pytest.mark.parametrize("kind", ["Base", "Child"])
def test_supplied_values_reach_the_constructors_that_name_them(registry, kind):
    built = registry.build({"type": kind, "depth": 3}, classes=2, unwanted=1)
    assert (built.classes, built.depth) == (2, 3)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"type": "Bsae"}, r"model.type: 'Bsae' is not a registered part. Did you mean 'Base'"),
        ({"type": "Child", "depht": 1}, r"model.depht is not a setting. Did you mean 'depth'"),
        ({"type": "Base", "depth": 0}, r"model.depth cannot be 0"),
        ({"type": "Base", "depth": "deep"}, r"model.depth cannot be 'deep'"),
        ({"type": "Base", "classes": 80}, r"model.classes is 80, but .* make it 2"),
        ({}, r"model.type is missing"),
        ("Base", r"Write it as dict"),
    ],
)
def test_a_faulty_spec_names_its_key(registry, spec, message):
    with pytest.raises(UserError, match=message):
        registry.build(spec, "model", classes=2)


@pytest.mark.parametrize("name", ["collections.OrderedDict", "torch.nn.Identity", "mmengine.Sequential"])
def test_an_import_path_is_never_resolved(name):
    with pytest.raises(UserError, match="not a registered"):
        MODELS.build({"type": name})


def test_a_name_that_another_file_took_is_refused():
    with pytest.raises(UserError, match=r"already registered by .*pafpn.py"):
        MODELS.register_module("PAFPN", module=Base)
