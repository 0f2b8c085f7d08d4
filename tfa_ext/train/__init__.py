"""Collection, the update schedule, evaluation, checkpoints and export."""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.train.callbacks import Callback
from tfa_ext.train.evaluation import Evaluator
from tfa_ext.train.export import export_policy
from tfa_ext.train.front import Front
from tfa_ext.train.loading import load_run
from tfa_ext.train.loops import Loop
from tfa_ext.train.overlap import OverlappedLoop
from tfa_ext.train.recording import record
from tfa_ext.train.schedule import UpdateSchedule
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
