"""What a resumed run takes over from the one that saved it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from mmengine import dist

from toolbox.engine.randomness import random_state, set_random_state
from toolbox.errors import UserError
from toolbox.structures.schedule import UNITS

if TYPE_CHECKING:
    from toolbox.engine.runner import EpochBasedRunner


def state_of(runner: "EpochBasedRunner", has_ended: bool) -> dict[str, Any]:
    """After an iteration, or if the epoch `has_ended` after that. Every rank must call it."""
    state = {
        "epoch": runner.epoch + has_ended,
        "unit": runner.schedule.unit,
        "done": runner.reached if has_ended else runner.done,
        "position": 0 if has_ended else runner.position,
        "iters_per_epoch": runner.schedule.iters_per_epoch,
        "seconds": runner.seconds(),
        "model": runner.model.state_dict(),
        "optimizer": runner.optimizer.state_dict()["state"],
        "parameters": _parameter_names(runner),
        "precision": runner.step.precision,
        "scaler": runner.step.scaler.state_dict(),
        "unfinished": runner.step.unfinished(),
        "history": runner.history if has_ended else runner.history[:-1],
        "hooks": {name: hook.state_dict() for name, hook in _stateful_hooks(runner)},
        "random": dist.all_gather_object(random_state(runner.process)),
        "buffers": dist.all_gather_object([b.cpu() for b in _buffers(runner)] if runner.rank else []),
    }
    runner.call_hook("before_save_checkpoint", checkpoint=state)
    return state


def take_up(runner: "EpochBasedRunner", state: dict[str, Any]) -> None:
    """Settings such as the rate come from the present config, and only what was learnt from `state`."""
    if (unit := state.get("unit", "epoch")) != runner.schedule.unit:
        raise UserError(f"The run counts {UNITS[unit]}s, and must go on doing so. Set runner.max_{unit}s.")
    runner.epoch, runner.done, runner.history = state["epoch"], state.get("done", state["epoch"]), state["history"]
    if position := state.get("position", 0):
        if unit == "epoch":  # another batch, or another number of processes, makes it another length
            runner.position = position * runner.schedule.iters_per_epoch // state["iters_per_epoch"]
        elif position <= runner.epoch_length:
            runner.position = position
        else:
            runner.done += position
    runner.iter = runner.done * runner.schedule.unit_iters + runner.position
    runner.seconds_before = state["seconds"] if "seconds" in state else runner.history[-1]["seconds"]
    runner.model.load_state_dict(state["model"])
    by_name = {state["parameters"][number]: value for number, value in state["optimizer"].items()}
    own = runner.optimizer.state_dict()
    own["state"] = {i: by_name[name] for i, name in enumerate(_parameter_names(runner)) if name in by_name}
    runner.optimizer.load_state_dict(own)
    if state.get("unfinished"):
        runner.step.take_up(state["unfinished"])
    if state["scaler"]:
        runner.step.scaler.load_state_dict(state["scaler"])
    for name, hook in _stateful_hooks(runner):
        if name in state["hooks"]:
            hook.load_state_dict(state["hooks"][name])
    if runner.rank < len(state["random"]):
        set_random_state(state["random"][runner.rank], runner.process)
    if runner.rank < len(state.get("buffers", ())):
        for buffer, saved in zip(_buffers(runner), state["buffers"][runner.rank], strict=False):
            buffer.copy_(saved)
    runner.call_hook("after_load_checkpoint", checkpoint=state)


def _buffers(runner: "EpochBasedRunner") -> list[torch.Tensor]:
    """Each rank has its own BatchNorm statistics, in the model and in its EMA. Those of rank 0 are with the weights."""
    return [buffer for model in dict.fromkeys([runner.model, runner.eval_model]) for buffer in model.buffers()]


def _parameter_names(runner: "EpochBasedRunner") -> list[str]:
    """In the optimizer's order, which changes with the parameter groups."""
    names = {parameter: name for name, parameter in runner.model.named_parameters()}
    return [names[parameter] for group in runner.optimizer.param_groups for parameter in group["params"]]


def _stateful_hooks(runner: "EpochBasedRunner") -> Iterator[tuple[str, Any]]:
    kinds = [type(hook).__name__ for hook in runner.hooks]
    for position, (kind, hook) in enumerate(zip(kinds, runner.hooks, strict=True)):
        if hasattr(hook, "state_dict"):
            yield f"{kind}.{kinds[:position].count(kind)}", hook
