"""Sets and graphs: what order and padding must not change, and tasks with a known best choice."""

import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.trajectories import time_step as ts

from examples.play_onnx import Policy
from tests.export.test_export import randomized
from tests.helpers import choices, command, first_steps, run, slow
from tests.toys import Toy
from tfa_ext import InputError, presets
from tfa_ext.environments import load
from tfa_ext.estimators import SharedBaseline
from tfa_ext.estimators.estimator import Transitions
from tfa_ext.networks import EntityEncoder, Preprocessing, QTableNetwork, Trunk
from tfa_ext.policies import MaskedRandomPolicy
from tfa_ext.problems import JobShop, Knapsack, Sequencing, Tour
from tfa_ext.train import Trainer, export_policy, load_run

NUMBER = spaces.Box(0, 1, (1,))


class Workshop(Toy):
    """Any number of jobs, a graph of machines and a clock. It refuses an entity that is absent."""

    observation_space = spaces.Dict(
        jobs=spaces.Sequence(spaces.Dict(size=NUMBER, kind=spaces.Discrete(3, start=5))),
        machines=spaces.Graph(NUMBER, spaces.Discrete(2)),
        clock=NUMBER,
    )

    def __init__(self, jobs=4, machines=3):
        self.most = jobs, machines
        self.action_space = spaces.Dict(
            job=spaces.Discrete(jobs), machine=spaces.Discrete(machines), speed=spaces.Discrete(5)
        )

    def see(self):
        random = self.np_random
        self.counts = jobs, machines = random.integers(5), random.integers(1, 4)
        sizes, nodes = (random.random((n, 1), np.float32) for n in self.counts)
        links = random.integers(machines, size=(random.integers(4), 2))
        graph = spaces.GraphInstance(nodes, random.integers(2, size=len(links)), links)
        listed = tuple({"size": x, "kind": random.integers(5, 8)} for x in sizes)
        self.seen = {"jobs": listed, "machines": graph, "clock": np.float32([self.age])}
        return self.seen, {"action_mask": {"job": np.arange(jobs) != 2}}

    def pay(self, action):
        assert action["job"] < max(self.counts[0], 1) and action["job"] != 2
        assert action["machine"] < self.counts[1]
        return 0.0, self.age == 3


def agent_for(environment, kind):
    specs = environment.time_step_spec(), environment.action_spec()
    trunk = Trunk(
        (8,), entities=EntityEncoder(8, 2, "attention" if kind == "attention" else "pooling", 2)
    )
    options = {"preprocessing": Preprocessing(normalize=True), "seed": 0}
    if kind == "dueling":
        return presets.dqn(*specs, network=QTableNetwork(trunk, dueling=True), **options)
    preset = presets.deep_thompson_dqn if kind == "prior" else presets.ppo
    return preset(*specs, network=trunk, **options)


def predictions(agent, observation):
    now = first_steps(observation)
    steps = agent.preprocessing.steps(now.observation, now.step_type)
    each = [agent.networks[name](steps, ())[0] for name in ("policy", "baseline")]
    return each[0].distribution.choices.logits.numpy(), each[1].value.numpy()


@pytest.mark.parametrize("kind", ["pooling", "attention", "dueling", "prior"])
def test_order_padding_and_room_change_nothing(kind):
    environments = [
        load(functools.partial(Workshop, *x), batch_size=40, seed=0) for x in ((4, 3), (9, 7))
    ]
    agent, roomy = (agent_for(x, kind) for x in environments)
    for ours, theirs in zip(
        *(x.named_variables().values() for x in (randomized(agent, 0.4), roomy))
    ):
        theirs.assign(ours)
    seen = environments[0].reset().observation
    jobs, graph = (seen["observation"][key] for key in ("jobs", "machines"))
    is_empty = ~jobs["present"].any(1)
    logits, values = predictions(agent, seen)
    assert np.isfinite(logits).all() and is_empty.any() and np.ptp(logits[:, 1, 0]) > 0.01
    larger = predictions(roomy, environments[1].reset().observation)
    assert_allclose(larger[0][..., :5], logits, 1e-4, 1e-5)
    assert_allclose(larger[1], values, 1e-4, 1e-5)

    order, nodes = np.array([3, 0, 2, 1]), np.array([2, 0, 1])
    jobs["entities"]["size"][~jobs["present"]] = np.nan
    graph["edge_links"][~graph["edge_present"]] = 1
    graph["edge_links"] = np.argsort(nodes).astype("int32")[graph["edge_links"]]
    graph |= {key: graph[key][:, nodes] for key in ("entities", "present")}
    jobs |= tf.nest.map_structure(lambda x: x[:, order], jobs)
    seen["action_mask"]["job"] = seen["action_mask"]["job"][:, order]
    shuffled = predictions(agent, seen)
    assert_allclose(shuffled[0][~is_empty, 0, :4], logits[~is_empty, 0][:, order], 1e-4, 1e-5)
    assert_allclose(shuffled[0][~is_empty, 1, :3], logits[~is_empty, 1][:, nodes], 1e-4, 1e-5)
    assert_allclose(shuffled[1][~is_empty], values[~is_empty], 1e-4, 1e-5)
    graph["edge_present"][:] = False
    assert not np.allclose(predictions(agent, seen)[0], shuffled[0])


def test_entities_share_statistics_to_which_padding_adds_nothing():
    environment = load(Workshop, batch_size=50, seed=0)
    agent, seen = agent_for(environment, "pooling"), environment.reset().observation
    jobs = seen["observation"]["jobs"]
    jobs["entities"]["size"][~jobs["present"]] = np.inf
    agent.preprocessing.update(
        tf.nest.map_structure(lambda x: tf.constant(x[None]), seen), tf.ones([1, 50])
    )
    steps = agent.preprocessing.steps(
        tf.nest.map_structure(tf.constant, seen), tf.zeros(50, "int32")
    )
    sizes = steps.observation["jobs"]["entities"]["size"].numpy()[jobs["present"]]
    assert_allclose([sizes.mean(), sizes.std()], [0, 1], atol=1e-4)


def test_no_policy_or_export_takes_an_absent_entity(tmp_path):
    environment = load(Workshop, batch_size=8, seed=0)
    agent = randomized(agent_for(environment, "attention"), 0.4)
    assert "policy.onnx" in export_policy(agent, tmp_path, environment)
    splitter = agent.policy.observation_and_action_constraint_splitter
    specs = agent.time_step_spec, agent.action_spec
    random, now = (
        MaskedRandomPolicy(*specs, observation_and_action_constraint_splitter=splitter),
        environment.reset(),
    )
    for _ in range(12):
        now = environment.step(tf.nest.map_structure(np.asarray, random.action(now).action))
    inputs = (policy := Policy(tmp_path)).about["examples"]["inputs"]
    zeroed = np.multiply(inputs["jobs_entities_kind"], inputs["jobs_present"])
    assert not zeroed.all()
    tf.nest.map_structure(
        assert_array_equal, policy(**inputs), policy(**inputs | {"jobs_entities_kind": zeroed})
    )


def test_a_rule_gets_the_observation_unpadded():
    environment = load(lambda task=Workshop(): task, seed=3)  # noqa: B008
    seen = tf.nest.map_structure(lambda x: x[0], environment.reset().observation["observation"])
    ours, given = environment.unpadded(seen), environment._tasks._envs[0].unwrapped.seen
    assert len(ours["jobs"]) == len(given["jobs"]) > 0
    tf.nest.map_structure(assert_array_equal, ours, given)


def test_what_is_too_large_or_ambiguous_is_refused():
    with pytest.raises(InputError, match=r"has \d in 'jobs', and there is room for 1"):
        load(Workshop, batch_size=9, seed=0, most_entities={"jobs": 1}).reset()

    class Unnamed(Workshop):
        def __init__(self):
            self.action_space = spaces.MultiDiscrete([4, 3])

        def see(self):
            return super().see()[0], {}

    with pytest.raises(InputError, match=r"most_entities = \{'jobs': 20, 'machines': 20\}"):
        load(Unnamed)
    environment = load(Unnamed, most_entities={"jobs": 4, "machines": 3})
    specs = environment.time_step_spec(), environment.action_spec()
    with pytest.raises(InputError, match=r"points_at = \{'action/0': 'jobs'\}"):
        presets.ppo(*specs)
    preprocessing = Preprocessing(points_at={"action/0": "jobs", "action/1": "machines"})
    assert presets.ppo(*specs, preprocessing=preprocessing).preprocessing.layout.pointers == {
        0: 0,
        1: 1,
    }


class Waiting(Toy):
    action_space = spaces.Discrete(5)
    observation_space = spaces.Dict(
        orders=spaces.Sequence(NUMBER), action_mask=spaces.Sequence(spaces.Discrete(2))
    )

    def __init__(self, mask):
        self.mask = mask

    def see(self):
        return {"orders": np.ones((2, 1)), "action_mask": self.mask}, {}


@pytest.mark.parametrize(
    ("mask", "allowed"), [((0, 1), [1, 4]), ((1, 1, 0), [0, 1]), ((1, 0, 0, 0, 1), [0, 4])]
)
def test_the_last_action_may_be_to_wait(mask, allowed):
    environment = load(lambda: Waiting(mask), other_actions=1)
    specs, now = (environment.time_step_spec(), environment.action_spec()), environment.reset()
    agent = presets.ppo(*specs, preprocessing=Preprocessing(points_at={"action": "orders"}))
    assert np.flatnonzero(predictions(agent, now.observation)[0] > -1e20).tolist() == allowed
    if mask[2:]:
        with pytest.raises(InputError, match="other_actions = 1"):
            load(lambda: Waiting(mask))


ROWS = tf.TensorSpec([3, 2])


@pytest.mark.parametrize(
    ("spec", "mask"),
    [
        (
            {"arms": ROWS, "arms_mask": tf.TensorSpec([3], tf.int8)},
            {"arms_mask": np.int8([[1, 1, 0]])},
        ),
        (
            {"per_arm": ROWS, "num_actions": tf.TensorSpec([], tf.int32)},
            {"num_actions": np.int32([2])},
        ),
    ],
)
def test_padded_arrays_and_per_arm_features_are_sets(spec, mask):
    options = {"preprocessing": Preprocessing(padded_sets=True), "network": Trunk((4,))}
    agent = presets.dqn(ts.time_step_spec(spec), choices(2), **options)
    rows = np.float32([[[1, 2], [3, 4], [5, 6]], [[3, 4], [1, 2], [9, 9]]])
    first, second = (predictions(agent, {next(iter(spec)): x[None], **mask})[0][0, 0] for x in rows)
    assert_allclose(first, second[[1, 0, 2]], 1e-5)
    assert first[0] != first[1] and first[2] < -1e20


def test_a_shared_baseline_compares_whole_episodes_within_a_group():
    """Each row has two steps, a boundary, and a step of an episode that does not end."""
    reward = np.float32([[1, 2, 0, 9], [0, 1, 0, 9], [50, 50, 0, 9], [50, 52, 0, 9]])[..., None]
    is_valid, is_end = (tf.constant(np.bool_([x] * 4)) for x in ([1, 1, 0, 1], [0, 1, 0, 0]))
    found = SharedBaseline(2)(
        Transitions(tf.constant(reward), 1 - tf.cast(is_end, "float32"), is_valid, is_end), None
    )
    assert_array_equal(found.weights, [[1, 1, 0, 0]] * 4)
    assert_allclose(found.advantages[:, :2], [[1, 1], [-1, -1], [-1, -1], [1, 1]], 1e-5)


class Largest(Toy):
    """Pays 1 for pointing at the largest of two to `size` numbers."""

    observation_space = spaces.Dict(numbers=spaces.Sequence(spaces.Box(0, 1000, (1,)), stack=True))

    def __init__(self, size=5):
        self.action_space = spaces.Discrete(size)

    def see(self):
        count = self.np_random.integers(2, self.action_space.n + 1)
        self.numbers = 1000 * self.np_random.random((count, 1), np.float32)
        return {"numbers": self.numbers}, {}

    def pay(self, action):
        return float(self.numbers[action, 0] == self.numbers.max()), True


gymnasium.register("Largest-v0", Largest)
gymnasium.register("LargestOfMany-v0", Largest, kwargs={"size": 12})


@pytest.mark.parametrize(
    "file", ["ppo", *map(slow, ["dqn", "thompson_dqn", "deep_thompson_dqn", "pomo"])]
)
def test_a_choice_is_learned_and_carries_over_to_larger_sets(file, tmp_path):
    flags = "--root_dir", tmp_path / "run"
    steps = {"ppo": 5000, "pomo": 30_000}.get(file, 8000)
    command(
        "train", "--gin_file", file, "--gin_file=sets", "--env=Largest-v0", "--steps", steps, *flags
    )
    flags += "--env=LargestOfMany-v0", "--checkpoint=last"
    assert float(command("evaluate", *flags, "--episodes=200").split()[1]) > 0.85
    if file == "pomo":
        assert float(command("evaluate", *flags, "--best_of=4").split()[1]) > 0.95
        command("export", *flags, "--output", tmp_path / "x")
        numbers = np.float32([*range(0, 550, 50), 950]).reshape(1, 12, 1)
        assert (
            Policy(tmp_path / "x")(numbers_entities=numbers, numbers_present=[[1] * 12])["action"]
            == 11
        )


@pytest.mark.slow
def test_logs_of_sets_teach_a_policy_for_larger_ones(tmp_path):
    logs, flags = tmp_path / "logs.npz", ("--root_dir", tmp_path / "run")
    command("record", "--env=Largest-v0", "--episodes=2000", "--output", logs)
    command("train", "--gin_file=cql", "--env=Largest-v0", "--data", logs, "--steps=500", *flags)
    said = command("evaluate", *flags, "--env=LargestOfMany-v0", "--checkpoint=last")
    assert float(said.split()[1]) > 0.7


@pytest.mark.slow
def test_reverb_holds_sets_for_a_policy_with_memory(tmp_path):
    pytest.importorskip("reverb")
    flags = [
        "--gin_file=ppo",
        "--env=tfa_ext.problems:Sequencing-v0",
        "--gin_param=Trunk.cell='gru'",
    ]
    said = run(
        "-m", "tfa_ext", "train", *flags, "--actors=1", "--steps=3000", "--root_dir", tmp_path
    )
    assert "slower" not in "".join(said) and load_run(tmp_path).result["updates"] > 0


@pytest.mark.slow
def test_a_run_on_sets_resumes_exactly(tmp_path):
    def weights(name, **options):
        Trainer(
            tmp_path / name, "tfa_ext.problems:Sequencing-v0", presets.ppo, steps=4000, **options
        ).run()
        return [x.numpy() for x in load_run(tmp_path / name).agent.policy.variables()]

    weights("stopped", max_seconds=1e-9)
    np.testing.assert_equal(weights("stopped"), weights("whole"))


@pytest.mark.parametrize("kind", [Sequencing, Tour, Knapsack, JobShop])
def test_a_problems_return_is_its_objective(kind):
    task = kind(render_mode="rgb_array")
    task.reset(seed=0)
    total, random = 0, np.random.default_rng(0)
    while task.left:
        seen, reward, *_ = task.step(random.integers(len(task.left)))
        total += reward
        assert task.observation_space.contains(seen)
    order = task.taken
    if kind is Sequencing:
        assert_allclose(total, -task.jobs[order, 0].cumsum() @ task.jobs[order, 1])
    elif kind is Tour:
        stops = task.cities[[-1, *order]]
        assert_allclose(total, -np.hypot(*(stops - np.roll(stops, 1, 0)).T).sum())
    elif kind is Knapsack:
        weight, value = task.items[order].sum(0)
        assert 12.5 - np.delete(task.items[:, 0], order).min() < weight <= 12.5
        assert_allclose(total, value)
    else:
        free, visits = np.zeros((2, 6)), np.zeros(6, int)
        for job in order:
            machine = task.routes[job, visits[job]]
            free[0, job] = free[1, machine] = (
                max(free[0, job], free[1, machine]) + task.minutes[job, visits[job]]
            )
            visits[job] += 1
        assert total == -free.max() and (visits == 6).all()
    assert task.render().std() > 0
