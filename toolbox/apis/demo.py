"""The demo: draw a small data set, train on it from nothing, and look at the result."""

from toolbox.apis.prediction import predict_files
from toolbox.apis.training import train
from toolbox.console import log
from toolbox.data.shapes import draw_data_set
from toolbox.engine.work_dir import ROOT
from toolbox.files import SHIPPED, claim_numbered
from toolbox.inference.predictor import Predictor


def run_demo(device: str | None = None) -> None:
    folder = claim_numbered(ROOT / "demo")
    data = draw_data_set(folder / "data", train=400, val=48)
    run = train(SHIPPED / "configs/demo.py", data, work_dir=folder, device=device)
    pictures = predict_files(Predictor(run.checkpoint, 0.5, device), str(data / "val"), folder / "pictures")
    log.info(f"\nThe demo reached mAP {run.metrics['mAP']:.3f} and mAP50 {run.metrics['mAP50']:.3f}.")
    log.info(f"Its report is {folder.resolve() / 'report.html'}\nIts pictures are in {pictures.resolve()}")
