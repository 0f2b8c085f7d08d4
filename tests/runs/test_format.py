"""What a run of format 2 holds, and what it does not depend on."""

import inspect
import re
import shutil
import zipfile

import numpy as np
import tensorflow as tf
from numpy.testing import assert_array_equal
from tf_agents.agents import TFAgent
from tf_agents.environments import PyEnvironment, wrappers
from tf_agents.policies import TFPolicy

from tests.helpers import ROOT, run
from tests.train.test_trainer import trainer
from tfa_ext.train import Evaluator

RUNS = sorted(path.parent for path in (ROOT / "tests/data/runs/2").glob("*/config.gin"))
DUMP = """
import sys, tfa_ext.configurables, gin, numpy
from tf_agents.specs import tensor_spec
from tfa_ext.config.reader import Config
from tfa_ext.train import Trainer
for folder in sys.argv[2:]:
    gin.clear_config()
    Config([f"{folder}/config.gin"]).apply()
    trainer = Trainer(folder)
    trainer.restore()
    time_step = tensor_spec.zero_spec_nest(trainer.agent.time_step_spec, [1])
    if trainer.environment:
        time_step = trainer.environment.reset()
    action = trainer.agent.policy.action(time_step).action
    values = {name: x.numpy() for name, x in trainer.agent.named_variables().items()}
    numpy.savez(f"{sys.argv[1]}/{folder.rpartition('/')[2]}", action=action, **values)
print(tfa_ext.__file__)
"""


def test_renaming_private_attributes_changes_no_checkpoint(tmp_path):
    """The new names sort the other way round, as `tf.Module` would order the variables."""
    package = shutil.copytree(ROOT / "tfa_ext", tmp_path / "renamed/tfa_ext")
    shutil.copytree(ROOT / "gin_configs", package / "gin_configs")
    sources = {path: path.read_text("utf-8") for path in package.rglob("*.py")}
    assigned = set(re.findall(r"self\.(_[a-z]\w*)(?=[^()\n]* = )", "\n".join(sources.values())))
    bases = TFAgent, TFPolicy, PyEnvironment, wrappers.PyEnvironmentBaseWrapper, tf.Module
    inherited = "\n".join(map(inspect.getsource, bases))
    taken = {
        "_fields",
        *re.findall(r"\b_\w+", inherited),
        *(path.stem for path in package.rglob("*")),
    }
    names = sorted(assigned - taken, reverse=True)
    assert {"_location", "_spread"} <= set(names) and len(names) > 200
    new = {name: f"_x{i:03d}" for i, name in enumerate(names)}
    for path, text in sources.items():
        path.write_text(re.sub(r"(?<![\w}])_\w+", lambda x: new.get(x[0], x[0]), text), "utf-8")

    (tmp_path / "usual").mkdir()
    for folder, home in ((tmp_path / "usual", ROOT), (package.parent, package.parent)):
        assert run("-c", DUMP, folder, *RUNS, cwd=home)[0].startswith(str(home))
    for stored in RUNS:
        usual, renamed = (
            np.load(tmp_path / x / f"{stored.name}.npz") for x in ("usual", "renamed")
        )
        assert list(usual) == list(renamed)
        for name in usual:
            assert_array_equal(usual[name], renamed[name], name)


def test_nothing_is_pickled_and_weights_load_alone(tmp_path):
    trainer(tmp_path, eval_interval=0).run()
    names = set()
    for path in (tmp_path / "checkpoints").iterdir():
        with zipfile.ZipFile(path) as archive:
            names |= {name.rpartition(".")[2] for name in archive.namelist()}
            for name in (name for name in archive.namelist() if name.endswith(".npy")):
                np.load(archive.open(name), allow_pickle=False)
    assert names == {"json", "npy"}
    for path in (tmp_path / "weights").iterdir():
        assert any(re.fullmatch(r"networks/policy/.+/kernel", x) for x in np.load(path))


def test_an_own_evaluator_gives_the_scores_and_its_metrics(tmp_path):
    class Halved(Evaluator):
        def __call__(self, environment, episodes, preference=None):
            scores = super().__call__(environment, episodes)
            self.metrics["whole"] = scores.returns.mean()
            return scores._replace(returns=scores.returns / 2)

    result = trainer(tmp_path, evaluator=Halved, eval_interval=0).run()
    assert result["whole"] == 2 * result["eval_return_mean"] > 0
