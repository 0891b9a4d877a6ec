import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbox import UserError
from toolbox.config.overrides import apply_overrides, parse_overrides, parse_value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("1e-4", 1e-4),
        ("-.5", -0.5),
        ("None", None),
        ("false", False),
        ("007", "007"),
        ("'3'", "3"),
        ("2007/test", "2007/test"),
        ("my dir/a,b (copy)", "my dir/a,b (copy)"),
        ("https://host/a.pth?b=c", "https://host/a.pth?b=c"),
        ("[traffic light, 'a, b', 007, 2]", ["traffic light", "a, b", "007", 2]),
        (r"[C:\data\a, https://host/b]", [r"C:\data\a", "https://host/b"]),
        ("[(train,1),(val,1)]", [["train", 1], ["val", 1]]),
        ("[('train', 1), ('val', 1),]", [["train", 1], ["val", 1]]),
        ("dict(type=A,b=1)", {"type": "A", "b": 1}),
        ("[dict(type='A', b={'c': [1]})]", [{"type": "A", "b": {"c": [1]}}]),
        ("[]", []),
    ],
)
def test_values_are_read_as_typed(text, value):
    assert parse_value(text) == value


words = st.text(string.ascii_letters + string.digits + " ,:=[](){}/.", max_size=8)
leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words
trees = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3))


@given(trees)
def test_python_literals_mean_what_they_mean_in_python(value):
    assert parse_value(repr(value)) == value


@pytest.mark.parametrize("option", ["a", "=1", "a=[1,2", "a=[1]]", "a=dict(b)", "a=[,]", "a={[1]:2}"])
def test_an_unreadable_option_is_quoted_back(option):
    with pytest.raises(UserError) as error:
        parse_overrides([option])
    assert repr(option) in str(error.value)


def test_a_new_type_clears_old_arguments_whatever_the_order():
    tree = {"head": {"type": "A", "old": 1}}
    assert apply_overrides(tree, {"head.new": 2, "head.type": "B"}) == {"head": {"type": "B", "new": 2}}
    assert apply_overrides(tree, {"head.type": "A"}) == tree


def test_list_positions_are_set_and_appended():
    tree = {"scale": (1, 2), "hooks": [{"type": "A"}]}
    changed = apply_overrides(tree, {"scale.1": 3, "hooks.0.n": 1, "hooks.1.type": "B", "more.0.type": "C"})
    assert changed == {"scale": [1, 3], "hooks": [{"type": "A", "n": 1}, {"type": "B"}], "more": [{"type": "C"}]}
    with pytest.raises(UserError, match=r"scale.5"):
        apply_overrides(tree, {"scale.5": 0})


def test_paths_and_parameter_names_are_taken_whole():
    options = parse_overrides(["data.root=[old] photos", "work_dir=2024", "o.custom_keys.backbone.stem.lr_mult=0.1"])
    expected = {"data": {"root": "[old] photos"}, "work_dir": "2024"}
    assert apply_overrides({}, options) == expected | {"o": {"custom_keys": {"backbone.stem": {"lr_mult": 0.1}}}}
