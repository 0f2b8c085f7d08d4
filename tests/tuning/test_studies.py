"""Which trials a study runs and prunes. Scripted scores stand in for the runs."""

import json

import optuna
import pytest

from tests.helpers import refused
from tfa_ext.tuning.jobs import NUMBERS_PER_SEED, Ending
from tfa_ext.tuning.space import Dimension
from tfa_ext.tuning.study import Study


class Scripted:
    """`curves` gives each trial in turn its evaluations, as a list for each seed."""

    def __init__(self, *curves):
        self.curves, self.bindings, self.pruned_at = iter(curves), [], []

    def run(self, jobs):
        for job in jobs:
            self.bindings += job.bindings
            yield job, self.ending(job, next(self.curves, [[1.0]]))

    def ending(self, job, curves):
        for seed, curve in enumerate(curves):
            for number, score in enumerate(curve, 1):
                if job.prunes(seed * NUMBERS_PER_SEED + number, score):
                    self.pruned_at.append((seed, number))
                    return Ending(is_pruned=True)
        return Ending([curve[-1] for curve in curves])


def study(folder, vary="a.x=[1,2,3,4,5,6]", seeds=(0,), storage=None):
    return Study(folder, [Dimension.parse(vary)], seeds, storage, {})


@pytest.mark.parametrize("trials", [6, 9])
def test_no_setting_is_tried_twice(trials, tmp_path):
    study(tmp_path).search(pool := Scripted(), trials)
    assert sorted(pool.bindings) == [f"a.x = {i}" for i in range(1, 7)]


def test_each_seed_is_pruned_by_its_own_scores_after_its_own_warm_up(tmp_path):
    usual = [[5, 5, 5]] * 2
    pool = Scripted(*[usual] * 3, [[5, 5, 5], [0, 9, 9]], [[9, 9, 9], [0, 0, 0]])
    study(tmp_path, seeds=(0, 1)).search(pool, 5)
    assert pool.pruned_at == [(1, 2)]


def test_a_study_that_minimises_is_refused(tmp_path):
    storage = f"sqlite:///{tmp_path}/shared.db"
    optuna.create_study(storage=storage, study_name=tmp_path.name, direction="minimize")
    with pytest.raises(ValueError, match="does not maximise"):
        study(tmp_path, storage=storage)


def test_a_journal_whose_last_line_was_cut_resumes(tmp_path):
    study(tmp_path).search(Scripted(), 2)
    path = tmp_path / "study.log"
    path.write_bytes(path.read_bytes()[:-9])
    for total in (3, 4):
        study(tmp_path).search(pool := Scripted(), total)
    assert len(pool.bindings) == 1 and all(map(json.loads, path.read_text().splitlines()))


def test_a_trial_that_another_sweep_has_just_ended_is_passed_over(tmp_path):
    first, second = study(tmp_path), study(tmp_path)
    trials = [first._study.ask() for _ in range(2)]

    class EndsTheOther(Scripted):
        def ending(self, job, curves):
            first._study.tell(trials[1], 1.0)
            return Ending([1.0])

    second.search(pool := EndsTheOther(), 2)
    assert len(pool.bindings) == 1


@pytest.mark.parametrize("name", ["best.gin", "sweep.json", "study.log"])
def test_a_users_file_is_kept(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with refused(f"{name}' exists", tmp_path):
        study(tmp_path)
