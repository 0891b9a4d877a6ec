import copy

import pytest
import timm
import torch

import toolbox
from tests.support import noise, runner_for, saved, train
from toolbox import UserError
from toolbox.models.backbones.timm_backbone import TimmBackbone
from toolbox.models.layers.folding import batch_norms, fold_norms

STRIDES = (8, 16, 32)


def backbone(name="resnet10t", **more):
    return {"model.backbone": {"type": "TimmBackbone", "name": name, "pretrained": False, **more}}


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "test_convnext", "test_efficientnet", "test_vit"])
def test_widths_and_strides_follow_from_the_name(name):
    part = TimmBackbone(name, STRIDES, frozen_stages=1)
    expected = [
        (2, width, 64 // stride, 96 // stride) for width, stride in zip(part.out_channels, STRIDES, strict=True)
    ]
    assert [tuple(x.shape) for x in part(noise().float())] == expected
    learns = [parameter.requires_grad for parameter in part.parameters()]
    assert learns == sorted(learns)
    assert 0 < sum(learns) < len(learns)


def test_folded_norms_give_timms_outputs_and_gradients_and_the_detector_normalises_as_timm_does(shapes):
    original = timm.create_model("resnet10t", features_only=True)
    for norm in batch_norms(original).values():
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.data.uniform_(0.5, 1.5)
    model = runner_for(shapes, backbone()).model.eval()
    model.backbone.network.load_state_dict(original.state_dict())
    model.neck = torch.nn.Identity()
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    ours, theirs = model.features(noise())[-1], original.eval()((noise().flip(1) / 255 - mean) / std)[-1]
    assert torch.allclose(ours, theirs, atol=1e-4)
    assert torch.allclose(fold_norms(copy.deepcopy(model)).features(noise())[-1], theirs, atol=1e-4)
    (ours.square().mean() + theirs.square().mean()).backward()
    for own, other in zip(model.backbone.parameters(), original.parameters(), strict=True):
        assert (own.grad - other.grad).norm() <= 1e-3 * other.grad.norm()
    assert all(layer.follows for layer in model.backbone.modules() if isinstance(layer, torch.nn.Conv2d))


def test_yolox_takes_a_timm_backbone_beside_its_own_neck_and_head(shapes, nano_weights, tmp_path, logged):
    torch.save(weights := timm.create_model("resnet10t").state_dict(), file := tmp_path / "resnet.pth")
    options = backbone(pretrained=str(file), frozen_stages=2) | {"runner.max_epochs": 1}
    run = train(shapes, options, "configs/finetune/yolox_nano.py", load_from=nano_weights)
    assert torch.equal(saved(run.checkpoint)["weights"]["backbone.network.conv1.0.weight"], weights["conv1.0.weight"])
    assert any("norm_eval has no effect" in line for line in logged)  # part of the neck is new
    file.unlink()
    assert len(toolbox.Predictor(run.checkpoint, score_thr=0)(shapes / "val/0001.jpg")[0]) > 0


@pytest.mark.parametrize(("name", "message"), [("resnet81", "Did you mean .*resnet18"), ("hf-hub:a/b", "no model")])
def test_an_unknown_name_gets_near_matches(shapes, name, message):
    with pytest.raises(UserError, match=f"model.backbone.name: .*{message}"):
        runner_for(shapes, backbone(name))


def test_a_download_that_fails_says_how_to_pass_a_file(shapes, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr("timm.models._builder.load_pretrained", offline)
    with pytest.raises(UserError, match=r"no network.*model.backbone.pretrained=FILE"):
        runner_for(shapes, backbone(pretrained=True))


def test_a_file_of_other_weights_is_refused(shapes):
    torch.save({"backbone.stem.weight": torch.ones(3)}, "other.pth")
    with pytest.raises(UserError, match="does not hold the weights of resnet10t. It lacks conv1"):
        runner_for(shapes, backbone(pretrained="other.pth"))


def test_weights_of_the_other_resnet_style_are_refused(shapes):
    run = train(shapes, backbone("test_resnet", caffe_style=True) | {"runner.max_epochs": 1}, validate=False)
    with pytest.raises(UserError, match="Set model.backbone.caffe_style=True"):
        runner_for(shapes, backbone("test_resnet") | {"load_from": run.checkpoint})


def test_a_normalisation_that_the_backbone_replaces_gets_a_notice_and_odd_strides_are_refused(shapes, logged):
    runner_for(shapes, backbone() | {"model.mean": [1, 2, 3]})
    assert "model.mean has no effect here: the backbone has its own normalisation." in logged
    with pytest.raises(UserError, match="twice the one before"):
        runner_for(shapes, backbone() | {"model.strides": [8, 32, 16]})
