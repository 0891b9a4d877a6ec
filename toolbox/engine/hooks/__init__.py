"""Hooks observe a run and schedule it. Importing this package registers the built-in ones."""

from toolbox.engine.hooks.averaging import EMAHook, NormAverageHook
from toolbox.engine.hooks.base import Hook, Runner
from toolbox.engine.hooks.divergence import DivergenceHook
from toolbox.engine.hooks.evaluating import EvalHook
from toolbox.engine.hooks.heap import HeapHook
from toolbox.engine.hooks.logging import LogHook
from toolbox.engine.hooks.pacing import PaceHook
from toolbox.engine.hooks.reporting import ReportHook
from toolbox.engine.hooks.resampling import ImageWeightsHook
from toolbox.engine.hooks.reserving import ReserveHook
from toolbox.engine.hooks.results import ResultsHook
from toolbox.engine.hooks.saving import CheckpointHook
from toolbox.engine.hooks.scheduling import AccumulationHook, MomentumHook, RateHook

__all__ = [
    "AccumulationHook",
    "CheckpointHook",
    "DivergenceHook",
    "EMAHook",
    "EvalHook",
    "HeapHook",
    "Hook",
    "ImageWeightsHook",
    "LogHook",
    "MomentumHook",
    "NormAverageHook",
    "PaceHook",
    "RateHook",
    "ReportHook",
    "ReserveHook",
    "ResultsHook",
    "Runner",
]
