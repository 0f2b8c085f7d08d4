"""Collection, the update schedule, evaluation, checkpoints and export."""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.evaluation.evaluator import Evaluator
from tfa_ext.evaluation.front import Front
from tfa_ext.evaluation.recording import record
from tfa_ext.export.formats import export_policy
from tfa_ext.loops.base import Loop
from tfa_ext.loops.overlap import OverlappedLoop
from tfa_ext.loops.schedule import UpdateSchedule
from tfa_ext.runs.loading import load_run
from tfa_ext.train.callbacks import Callback
from tfa_ext.train.trainer import Trainer

__all__ = [
    "Callback",
    "Evaluator",
    "Front",
    "Loop",
    "OverlappedLoop",
    "Trainer",
    "UpdateSchedule",
    "export_policy",
    "load_run",
    "record",
]
