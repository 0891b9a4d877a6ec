"""Where a run's curves and pictures are sent: TensorBoard, MLflow, and Weights & Biases."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from toolbox.config.tree import flattened
from toolbox.console import FILE_ONLY, log
from toolbox.extras import import_extra
from toolbox.files import write_json


@dataclass(frozen=True)
class MLflowSettings:
    """`log_config.mlflow`. The store is `uri`, or MLFLOW_TRACKING_URI, or mlflow.db beside the work directory."""

    uri: str | None = None
    experiment: str = "detbox"


@dataclass(frozen=True)
class WandbSettings:
    """`log_config.wandb`."""

    project: str = "detbox"
    entity: str | None = None
    mode: Literal["online", "offline"] | None = None


@dataclass(frozen=True)
class Opening:
    """The run that a tracker records."""

    folder: Path
    config: Mapping[str, Any]
    iteration: int
    """Above 0 if the run is resumed."""

    def record_id(self, tracker: str, make: Callable[[], str]) -> str:
        """The id lives in the work directory, so a resumed run goes on with its record and a branch gets its own."""
        file = self.folder / "trackers.json"
        ids = json.loads(file.read_bytes()) if file.exists() else {}
        if tracker not in ids or not self.iteration:
            ids[tracker] = make()
            write_json(file, ids, indent=2)
        return ids[tracker]


class TensorBoard:
    def __init__(self, opening: Opening) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.writer = SummaryWriter(opening.folder, purge_step=opening.iteration + 1)

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items():
            self.writer.add_scalar(name, value, step)

    def class_histogram(self, labels: np.ndarray, classes: int) -> None:
        self.writer.add_histogram("labels/classes", labels, 0, bins=np.arange(classes + 1) - 0.5)

    def picture(self, file: Path, step: int) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        # add_image would encode the pixels again, which takes longer than drawing them did.
        with Image.open(file) as header:
            image = Summary.Image(width=header.width, height=header.height, encoded_image_string=file.read_bytes())
        summary = Summary(value=[Summary.Value(tag=f"pictures/{file.stem}", image=image)])
        self.writer._get_file_writer().add_summary(summary, step)

    def flush(self) -> None:
        self.writer.flush()

    def close(self, has_finished: bool) -> None:
        self.writer.close()


class MLflow:
    def __init__(self, opening: Opening, settings: MLflowSettings) -> None:
        self.mlflow = import_extra("mlflow")
        beside = opening.folder.resolve().parent
        uri = settings.uri or os.environ.get("MLFLOW_TRACKING_URI")
        self.client = client = self.mlflow.MlflowClient(uri or f"sqlite:///{(beside / 'mlflow.db').as_posix()}")

        def create() -> str:
            known = client.get_experiment_by_name(settings.experiment)
            files = None if uri else (beside / "mlflow_artifacts").as_uri()
            experiment = known.experiment_id if known else client.create_experiment(settings.experiment, files)
            run_id = client.create_run(experiment, run_name=opening.folder.name).info.run_id
            params = [self.mlflow.entities.Param(key, str(value)) for key, value in flattened(opening.config).items()]
            client.log_batch(run_id, params=params)
            return run_id

        self.id = opening.record_id("mlflow", create)
        client.update_run(self.id, status="RUNNING")
        self.pending: list[Any] = []

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        now = self.mlflow.utils.time.get_current_time_millis()
        metrics = [self.mlflow.entities.Metric(name, value, now, step) for name, value in values.items()]
        self.pending.append(self.client.log_batch(self.id, metrics, synchronous=False))

    def picture(self, file: Path, step: int) -> None:
        self.client.log_artifact(self.id, str(file))

    def close(self, has_finished: bool) -> None:
        for operation in self.pending:
            operation.wait()
        self.client.set_terminated(self.id, "FINISHED" if has_finished else "FAILED")


class Wandb:
    def __init__(self, opening: Opening, settings: WandbSettings) -> None:
        self.wandb = import_extra("wandb")
        self.run = self.wandb.init(
            id=opening.record_id("wandb", lambda: os.urandom(6).hex()),
            resume="allow",
            name=opening.folder.name,
            dir=opening.folder,
            config=dict(opening.config),
            settings={"console": "off"},
            **vars(settings),
        )
        # Its own step may only rise, but a resumed run repeats the iterations since its checkpoint.
        self.run.define_metric("*", step_metric="iteration")

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        self.run.log({**values, "iteration": step})

    def picture(self, file: Path, step: int) -> None:
        self.run.log({f"pictures/{file.stem}": self.wandb.Image(str(file)), "iteration": step})

    def close(self, has_finished: bool) -> None:
        self.run.finish(exit_code=int(not has_finished))


class Trackers:
    """Passes each call to every tracker that has the method. One that fails is reported and dropped."""

    def __init__(self) -> None:
        self.opened: list[Any] = []

    def open(self, kind: type, *arguments: Any) -> None:
        try:
            self.opened.append(kind(*arguments))
        except Exception as error:
            _report(kind, error)

    def call(self, method: str, *arguments: Any) -> None:
        for tracker in [tracker for tracker in self.opened if hasattr(tracker, method)]:
            try:
                getattr(tracker, method)(*arguments)
            except Exception as error:
                self.opened.remove(tracker)
                _report(type(tracker), error)


def _report(kind: type, error: Exception) -> None:
    log.warning(f"Logging to {kind.__name__} failed, so the run goes on without it. {type(error).__name__}: {error}")
    log.info("The error in full:", exc_info=error, extra=FILE_ONLY)
