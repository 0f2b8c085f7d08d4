import pytest

from tests.helpers import run, slow
from tfa_ext import presets

GRADIENT_PRESETS = [name for name in presets.__all__ if name != "es"]


def passes(check, devices, names):
    assert run("-m", "tests.stock_pipeline", check, devices, *names)[0].split() == names


@pytest.mark.parametrize("names", [["thompson_dqn"], slow(presets.__all__)])
def test_presets_train_under_the_stock_learner(names):
    passes("under_the_stock_learner", 1, names)


@pytest.mark.slow
def test_gradient_presets_train_under_a_mirrored_learner():
    passes("under_the_stock_learner", 2, GRADIENT_PRESETS)


@pytest.mark.parametrize("names", [["ppo"], slow(["a2c", "trpo", "dqn", "ddpg"])])
def test_a_mirrored_update_equals_the_one_device_update(names):
    passes("equals_one_device", 2, names)
