"""A user's rule as a rival and as a start, and the page that explains a policy."""

import functools
import html
import logging
import re

import gin
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.helpers import command, refused, slow
from tests.toys import MaskedBandit, Offers, Toy, above_half
from tfa_ext import InputError, presets
from tfa_ext.environments import load
from tfa_ext.evaluation import players
from tfa_ext.evaluation.comparison import Comparison
from tfa_ext.networks import Trunk
from tfa_ext.train import Trainer, load_run


class Tank(Toy):
    """Draining pays where the level, in millimetres, is above 4,200. The rest is noise."""

    observation_space = spaces.Dict(
        {
            "<b>level": spaces.Box(0, 6000, ()),
            "noise": spaces.Box(0, 1e-9, ()),
            "site": spaces.Discrete(3, start=1),
        }
    )

    def see(self):
        self.level, noise = self.np_random.uniform(0, [6000, 1e-9]).astype(np.float32)
        return {"<b>level": self.level, "noise": noise, "site": self.np_random.integers(1, 4)}, {}

    def pay(self, action):
        return action * (self.level - 4200), self.age == 4


def drain_above_3000(seen):
    return seen["<b>level"] > 3000


@pytest.fixture(scope="module")
def tank(tmp_path_factory):
    gin.clear_config()
    agent = functools.partial(presets.ppo, network=Trunk((32,)), discount=0.5)
    trainer = Trainer(tmp_path_factory.mktemp("tank"), Tank, agent, steps=40_000, progress=False)
    trainer.run()
    return trainer


def untrained(folder, task=Offers, width=8):
    agent = functools.partial(presets.ppo, network=Trunk(()))
    return Trainer(folder, functools.partial(load, task, batch_size=width), agent, progress=False)


def test_the_paired_difference_is_the_known_one_and_far_sharper_than_an_unpaired(tank):
    found = tank.compare(drain_above_3000, 400)
    assert abs(found.difference - 5 * 1200**2 / 2 / 6000) < found.interval + 20
    assert found.interval < 0.5 * 1.96 * np.sqrt(2 * found.returns.var() / 400)
    assert "The policy is better, by" in str(found)


def test_episodes_stay_paired_although_one_player_draws_more(tmp_path):
    class Thirsty(Toy):
        def draw(self):
            self.worth = self.np_random.random() + np.random.random()

        def pay(self, action):
            self.np_random.random(action), np.random.random(action)
            return self.worth, True

    trainer = untrained(tmp_path, Thirsty, 1)
    first, second = (trainer.compare(lambda _, x=x: x, 6).rival_returns for x in (0, 1))
    assert first.tolist() == second.tolist() and len(set(first)) == 6


def test_the_interval_of_two_equal_policies_covers_0_in_90_of_100(tmp_path):
    trainer, covered = untrained(tmp_path, width=20), 0
    rules = [lambda seen: int(seen[1] > 0.5), lambda seen: int(seen[1] < 0.5)]
    rivals = [players.RulePlayer(rule, trainer.agent, None) for rule in rules]
    for seed in range(100):
        pair = [
            players.play(trainer.agent, trainer._scoring, x, str(seed), 20).returns for x in rivals
        ]
        found = Comparison(*pair, trainer.agent, "")
        covered += 0 < found.interval > abs(found.difference)
    assert 90 <= covered < 100


def test_a_rule_gets_the_bare_observation_and_on_request_the_mask(tmp_path):
    def best(observation, mask):
        assert observation.tolist() == [1]
        return np.argmax(np.where(mask, MaskedBandit.WORTH, -1))

    trainer = untrained(tmp_path, MaskedBandit)
    assert trainer.compare(best, 20).rival_returns == pytest.approx(np.ones(20))
    with pytest.raises(InputError, match="masked out"):
        trainer.compare(lambda _: 0)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda _: 0.5, "returned 0.5, but an action is a whole number from 0 to 1"),
        (lambda _: 2, "returned 2"),
        (lambda _: [0, 1], "no action of shape"),
        (lambda _: None, "returned None"),
        ("tests.toys:above_halve", "Did you mean 'above_half'"),
        ("runs/typo", "no run folder, nor a rule"),
    ],
)
def test_a_mistaken_rule_is_refused(rule, message, tmp_path):
    with pytest.raises(InputError, match=message):
        untrained(tmp_path).compare(rule)


@pytest.mark.parametrize("preset", ["ppo", slow("dqn"), slow("sac")])
def test_a_run_starts_as_the_rule_keeps_it_at_first_and_then_beats_it(preset, tmp_path):
    grid, taken = np.float32(np.c_[np.linspace(0, 1, 200), np.full(200, 0.5)]), []
    steps = 30_000 if preset == "ppo" else 9_000

    def look(row):
        seen = trainer.agent.preprocessing.steps(tf.constant(grid), tf.ones(200, tf.int32))
        taken.append(np.mean(trainer.agent.networks["policy"](seen, ())[0].distribution.mode()[0]))

    agent = functools.partial(getattr(presets, preset), network=Trunk((32,)), discount=0.5)
    options = {"callbacks": [look], "log_interval": steps // 20, "progress": False}
    trainer = Trainer(tmp_path, Offers, agent, steps=steps, imitate=above_half, **options)
    trainer.run()
    assert taken[:3] == pytest.approx([0.5] * 3, abs=0.06)  # Alone, it takes all within as long.
    assert taken[-1] > 0.75


def test_the_page_names_the_input_and_its_threshold_and_escapes_text(tank, tmp_path):
    tank.explain(tmp_path / "page.html", drain_above_3000, episodes=200)
    page = (tmp_path / "page.html").read_text()
    assert "<b>" not in page and not re.search(r"(src|href)=\"(?!data:)", page)
    matters, tree, disagreement, ranges = map(
        html.unescape, np.array(page.split("<h2>"))[[2, 4, 5, 6]]
    )
    changes = dict(re.findall(r"<td>(.*?)</td><td>([\d.]+)%", matters))
    assert next(iter(changes)) == "<b>level" and float(changes["noise"]) < 3
    name, threshold = re.search(r"If (.*?) is at most ([\d.]+)", tree).groups()
    assert name == "<b>level" and float(threshold) == pytest.approx(4200, rel=0.05)
    returns = re.search(r"return</td><td>([\d.]+)</td><td>([\d.]+)", tree).groups()
    assert list(map(float, returns)) == pytest.approx([1350, 1350], rel=0.15)
    assert re.search(r"same action in (7[7-9]|8[0-3])% of steps", disagreement)
    assert "<td>site</td><td>1 to 3</td>" in ranges


def test_the_page_replaces_only_a_page(tank, tmp_path):
    (tmp_path / "mine.html").write_text("<p>Mine</p>")
    with refused("no report that tfa_ext wrote", tmp_path):
        tank.explain(tmp_path / "mine.html")
    with refused("3 inputs, but 1 names", tmp_path):
        tank.explain(tmp_path / "new.html", names=["a"])


def test_inputs_outside_what_training_saw_are_flagged_once(tank, caplog):
    run = load_run(tank.root_dir, agent=tank.agent)
    seen = {"<b>level": [10.0, 5990, 9000, 100], "noise": [1e-10] * 3 + [1e-6], "site": [1] * 4}
    assert run.outside_training(observation=seen).tolist() == [False, False, True, True]
    with caplog.at_level(logging.WARNING, "tfa_ext"):
        run.act(observation={key: x[:2] for key, x in seen.items()})
        assert not caplog.messages
        for _ in range(2):
            run.act(observation={key: x[:3] for key, x in seen.items()})
    assert len(caplog.messages) == 1 and "'<b>level' is outside" in caplog.messages[0]


@pytest.mark.parametrize("site", [0, 4, 2**32 + 1])
def test_an_export_refuses_a_category_outside_its_space(tank, site):
    seen = {"<b>level": np.float32([5000]), "noise": np.float32([0]), "site": np.int64([site])}
    with pytest.raises(InputError, match="site has a category outside 1 to 3"):
        load_run(tank.root_dir, agent=tank.agent).act(observation=seen)
    policy = tf.saved_model.load(str(tank.root_dir / "policy"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="category"):
        policy.act(observation=seen)


def test_so_does_tflite(tank):
    model = tf.lite.TFLiteConverter.from_saved_model(str(tank.root_dir / "policy")).convert()
    act = tf.lite.Interpreter(model_content=model).get_signature_runner()
    seen = {"b_level": np.float32([5000]), "observation_noise": np.float32([0])}
    assert act(**seen, site=np.int64([3]))["action"] == 1
    with pytest.raises(RuntimeError, match="out of bounds"):
        act(**seen, site=np.int64([4]))


@pytest.mark.slow
def test_another_run_is_a_rival_even_if_it_had_other_rewards(tmp_path):
    flags = "--gin_file=ppo.gin", "--env=tests.toys:Offers-v0", "--steps=20000"
    command("train", *flags, f"--root_dir={tmp_path / 'free'}")
    command("train", *flags, f"--root_dir={tmp_path / 'held'}", "--limit=used <= 3")
    out = command("evaluate", f"--root_dir={tmp_path / 'held'}", f"--against={tmp_path / 'free'}")
    assert "the policy is worse" in out and "free BREAKS the limit on used" in out


def test_a_range_is_checked_without_a_mask(tmp_path):
    trainer = Trainer(tmp_path, MaskedBandit, presets.ppo, steps=100, progress=False)
    trainer.run()
    run = load_run(tmp_path, agent=trainer.agent)
    assert run.outside_training(observation=[[1.0], [0.5]]).tolist() == [False, True]
