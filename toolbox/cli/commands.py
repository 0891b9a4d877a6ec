"""Each command's arguments. What a command needs is imported when it runs, so that --help answers at once."""

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any

import toolbox


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """The command's options, and under `run` the function that takes them."""
    parser = argparse.ArgumentParser(prog="detbox", description=toolbox.__doc__)
    parser.add_argument("--version", action="version", version=f"detbox {toolbox.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., None], *adders: Callable[[argparse.ArgumentParser], None]) -> None:
        subparser = commands.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
        subparser.set_defaults(run=run)
        for add in adders:
            add(subparser)

    command("demo", _demo, _add_device)
    command("train", _train, _add_config, _add_training, _add_device, _add_processes)
    command("test", _test, _add_config, _add_testing, _add_tta, _add_device, _add_processes)
    command("predict", _predict, _add_prediction, _add_tta, _add_plugins, _add_device)
    command("export", _export, _add_exporting, _add_plugins)
    command("tune", _tune, _add_config, _add_tuning, _add_device)
    command("compare", _compare, _add_comparing)
    command("check-data", _check_data, _add_checking, _add_overrides, _add_plugins)
    command("browse-data", _browse_data, _add_config, _add_browsing)
    command("download-data", _download_data, _add_downloading)
    command("profile-step", _profile_step, _add_config, _add_profiling, _add_device)
    command("print-config", _print_config, _add_config)
    if arguments and arguments[0] in commands.choices:  # so that an optional CKPT may follow the options
        return vars(commands.choices[arguments[0]].parse_intermixed_args(arguments[1:]))
    return vars(parser.parse_args(arguments))


def _add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, such as configs/finetune/yolox_nano.py")
    parser.add_argument(
        "--data", action="append", metavar="PATH", help="a data set in place of the config's; repeat to join several"
    )
    _add_overrides(parser)


def _add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="settings to change, such as runner.max_epochs=3",
    )


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: a GPU if there is one)")


def _add_processes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpus", type=int, metavar="N", help="run N processes, on CPUs where there is no GPU")
    parser.add_argument("--gpu-ids", type=int, nargs="+", metavar="ID", help="run one process on each of these GPUs")
    parser.add_argument(
        "--launcher",
        choices=["auto", "none", "pytorch"],
        default="auto",
        help="whether torchrun started this command (default: find out)",
    )


def _add_training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", metavar="DIR", help="where to write (default: work_dirs/CONFIG, numbered)")
    _add_weights(parser)
    parser.add_argument("--resume-from", metavar="CKPT|EPOCH", help="continue from a checkpoint, or an epoch's number")
    parser.add_argument("--auto-resume", action="store_true", help="continue the named or newest run, if there is one")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--deterministic", action="store_true", help="use only kernels that repeat their results")
    parser.add_argument("--no-validate", dest="validate", action="store_false", help="never compute mAP")


def _add_testing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", nargs="?", help="a path or URL, or an exported file")
    parser.add_argument("--detections", metavar="FILE", help="score this COCO results file in place of a checkpoint")
    parser.add_argument("--split", default="val", help="train, val, test or one of the data set's own (default: val)")
    parser.add_argument("--work-dir", metavar="DIR", help="where to write (default: work_dirs/CONFIG_test, numbered)")


def _add_prediction(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a path or URL, or an exported file")
    parser.add_argument("source", nargs="+", help="an image, video, folder or pattern, or a camera's number or URL")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="keep only these")
    parser.add_argument(
        "--tile", type=int, metavar="PIXELS", help="cut images into tiles, or 0 not to (default: as trained)"
    )
    parser.add_argument("--no-pictures", dest="pictures", action="store_false", help="write no pictures or video")
    parser.add_argument("--labels", choices=["yolo", "voc", "coco"], type=str.lower, help="also write a data set")
    parser.add_argument("--out-dir", metavar="DIR", help="where to write (default: predictions, numbered)")
    parser.add_argument(
        "--score-thr", type=float, help="the lowest score to keep (default: each class's best in validation)"
    )


def _add_tta(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tta", action="store_true", help="look at three scales and their mirror images: slower, but better"
    )


def _add_exporting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a path or URL")
    parser.add_argument("--format", choices=["onnx", "openvino"], type=str.lower, help="default: onnx")
    parser.add_argument("--int8", action="store_true", help="quantise, and report what that costs in mAP")
    parser.add_argument("--raw", action="store_true", help="leave out NMS, for TensorRT and edge compilers")
    parser.add_argument(
        "--data", action="append", metavar="PATH", help="images to check and calibrate on (default: the run's)"
    )
    parser.add_argument("--out", metavar="FILE", help="where to write (default: beside the checkpoint)")


def _add_tuning(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--search",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUES",
        help="each as LOW..HIGH, LOW..HIGH:log or [A,B,C] (default: the rate, its decay and the augmentation)",
    )
    parser.add_argument("--trials", type=int, default=20, metavar="N", help="how many in all (default: 20)")
    parser.add_argument("--work-dir", metavar="DIR", help="where to write, or go on (default: work_dirs/CONFIG_tune)")
    parser.add_argument("--auto-resume", action="store_true", help="go on with the newest search, if there is one")
    _add_weights(parser)


def _add_comparing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a work directory")
    parser.add_argument("--out-dir", metavar="DIR", help="where to write (default: work_dirs/compare, numbered)")


def _add_weights(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--load-from", metavar="CKPT", help="start from these weights: a path or URL")


def _add_plugins(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plugin-dir", action="append", metavar="DIR", help="a plugin to import first")


def _add_checking(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a folder, a ZIP, or the file that describes the data")
    parser.add_argument("--json", dest="as_json", action="store_true", help="print counts and every problem as JSON")


def _add_browsing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--split", choices=["train", "val", "test"], default="train")
    parser.add_argument("--count", type=int, default=16, metavar="N", help="how many samples (default: 16)")
    parser.add_argument("--last-phase", action="store_true", help="as at the end of a run, without mosaic")
    parser.add_argument("--out-dir", metavar="DIR", help="where to write (default: work_dirs/CONFIG_browse, numbered)")


def _add_downloading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=["voc", "coco"], type=str.lower, help="voc is 3 GB, and coco 20 GB")
    parser.add_argument("--out-dir", default="data", metavar="DIR", help="where to write (default: data)")
    parser.add_argument("--mirror", metavar="URL", help="another server that has the archives under the same names")


def _add_profiling(parser: argparse.ArgumentParser) -> None:
    _add_weights(parser)
    parser.add_argument("--steps", type=int, default=10, metavar="N", help="how many steps to time (default: 10)")


def _overrides(cfg_options: list[str]) -> dict[str, Any]:
    from toolbox.config.overrides import parse_overrides

    return parse_overrides(cfg_options)


def _demo(device: str | None) -> None:
    """Draw a small data set, train a detector on it and show what it finds."""
    from toolbox.apis.demo import run_demo

    run_demo(device)


def _train(cfg_options: list[str], **options: Any) -> None:
    """Train a detector."""
    began = time.time()  # before torch is imported
    toolbox.train(cfg_options=_overrides(cfg_options), began=began, **options)


def _test(cfg_options: list[str], **options: Any) -> None:
    """Score a checkpoint, or a file of detections."""
    toolbox.evaluate(cfg_options=_overrides(cfg_options), **options)


def _predict(source: list[str], out_dir: str | None, pictures: bool, labels: str | None, **options: Any) -> None:
    """Find objects in images, videos or a camera's frames."""
    predictor = toolbox.Predictor(**options)
    from toolbox.apis.prediction import predict_files

    predict_files(predictor, source, out_dir, pictures, labels)


def _export(**options: Any) -> None:
    """Write a model for another runtime."""
    toolbox.export(**options)


def _tune(cfg_options: list[str], **options: Any) -> None:
    """Search for better settings, by training many times."""
    from toolbox.apis.tuning import tune

    tune(cfg_options=_overrides(cfg_options), **options)


def _compare(**options: Any) -> None:
    """Show runs side by side: scores, curves and the settings that differ."""
    from toolbox.apis.comparing import compare

    compare(**options)


def _check_data(paths: list[str], as_json: bool, cfg_options: list[str], plugin_dir: list[str] | None) -> None:
    """Count a data set's images and boxes, and list what is wrong with it."""
    from toolbox.apis.checking import check_data

    check_data(paths, _overrides(cfg_options), plugin_dir, as_json)


def _browse_data(cfg_options: list[str], **options: Any) -> None:
    """Draw samples as the model will see them."""
    from toolbox.apis.checking import browse_data

    browse_data(overrides=_overrides(cfg_options), **options)


def _download_data(**options: Any) -> None:
    """Fetch PASCAL VOC or COCO."""
    from toolbox.apis.downloading import download_data

    download_data(**options)


def _profile_step(cfg_options: list[str], **options: Any) -> None:
    """Show where a training step's time goes, and which setting would help."""
    from toolbox.apis.profiling import profile_step

    profile_step(overrides=_overrides(cfg_options), **options)


def _print_config(config: str, data: list[str] | None, cfg_options: list[str]) -> None:
    """Show a config with its bases and overrides applied."""
    from toolbox.config import load_config

    print(load_config(config, _overrides(cfg_options), data).source(), end="")
