"""One training step of YOLOX-s at 416, on crowded mosaics of bccd, beside the bare network."""

import itertools
import statistics

from measuring import DATA, hardware, interleave, ratio

from toolbox.apis.training import build_runner
from toolbox.config import load_config
from toolbox.engine.hooks import EMAHook
from toolbox.hardware import autocast, choose_device
from toolbox.structures.process import Process

ROUNDS = 9


def main() -> None:
    device = choose_device(None)
    options = {"data.input_size": 416, "data.multiscale": None, "optimizer.lr": 1e-4}
    runner = build_runner(load_config("configs/yolox_voc.py", options, DATA / "bccd"), Process(device), validate=False)
    model, precision = runner.model.train(), runner.step.precision
    (ema,) = (hook for hook in runner.hooks if isinstance(hook, EMAHook))
    batches = [batch.to(device) for batch in itertools.islice(runner.batches, ROUNDS + 1)]
    outputs = []

    def network(number: int) -> None:
        model.zero_grad()
        with autocast(device, precision):
            maps = model(**batches[number].inputs)
        sum(raw.mean() for raw in maps).backward()
        outputs[:] = [raw.detach().requires_grad_() for raw in maps]

    def loss(number: int) -> None:
        sum(model.loss(outputs, batches[number].targets, runner.progress).values()).backward()

    def step(number: int) -> None:
        runner.step(batches[number], runner.progress, runner.optimizer, 0, 1)
        ema.after_train_iter(runner)

    times = interleave({"network": network, "assignment and loss": loss, "step": step}, ROUNDS)
    boxes = statistics.mean(int(batch.targets.valid.sum()) for batch in batches)
    print(f"{hardware()}; batches of 8 with {boxes:.0f} boxes")
    for name, seconds in times.items():
        print(f"{name}: {statistics.median(seconds) * 1000:.0f} ms")
    print(f"assignment and loss / step: {ratio(times['assignment and loss'], times['step'], '.1%')}")
    print(f"step / network: {ratio(times['step'], times['network'])}")


if __name__ == "__main__":
    main()
