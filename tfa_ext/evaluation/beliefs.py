"""What a world model imagines, drawn beside what really happens."""

import os
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from tf_agents.trajectories.trajectory import Trajectory

from tfa_ext._core.constants import LAST
from tfa_ext._core.errors import require
from tfa_ext._files import output_files
from tfa_ext.acting import make_actor
from tfa_ext.agents import ModularAgent
from tfa_ext.loops.collection import Collector
from tfa_ext.networks import WorldModel, encoding
from tfa_ext.networks.dynamics import LATENT
from tfa_ext.scalarizers.base import blank_trade_off

_SEEN_ROWS, _MOST_ROWS, _MOST_CURVES, _FRAMES = 5, 50, 8, 10


class Course(NamedTuple):
    """The T steps of an episode."""

    observation: list[np.ndarray]  # After each step: [T, size] for each leaf, as networks read it.
    reward: np.ndarray  # [T, K]


def draw(agent: ModularAgent, environment: Any, path: str | os.PathLike, seed: int) -> None:
    """Plays the start of an episode. After a few steps, the model is given only the actions."""
    model = agent.networks["policy"]
    require(isinstance(model, WorldModel), "Only a run of planet or dreamer imagines anything.")
    actor = make_actor(agent.policy, environment.batch_size, np.random.default_rng(seed), True)
    collector = Collector(environment, agent.policy)
    rows = collector.collect(actor, _MOST_ROWS)[:, 0]
    rows = rows[: np.append(rows["step_type"][:-1] == LAST, True).argmax() + 1].copy()
    seen = min(_SEEN_ROWS, max(len(rows) // 2, 1))
    real, imagined = real_and_imagined(agent, collector.format.unpack(rows[np.newaxis]), seen)
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = _figure(model.decoder.specs, agent.reward_names, real, imagined, seen)
        output_files.write_picture(output_files.picture_path(path), output_files.IMAGINED, figure)


def real_and_imagined(agent: ModularAgent, episode: Trajectory, seen: int) -> tuple[Course, Course]:
    """`episode` is [1, T + 1], of which the model observes the first `seen` rows."""
    model, preprocessing = agent.networks["policy"], agent.preprocessing
    episode = tf.nest.map_structure(tf.constant, episode)
    blank = blank_trade_off(agent.scalarizer, episode.step_type.shape)
    steps = preprocessing.steps(episode.observation, episode.step_type, blank)
    steps = steps._replace(action=model.layout.pack(episode.action))
    latents = tf.unstack(model(steps, ())[0].extras[LATENT][:, :seen], axis=1)
    for time in range(seen - 1, episode.step_type.shape[1] - 1):
        action = tf.nest.map_structure(lambda x, time=time: x[:, time], steps.action)
        latents.append(model.imagine(latents[-1], action).latent)
    latent = tf.concat(latents[1:], 0)
    real = Course(
        [x[1:] for x in model.decoder.targets(model.task_part(steps.observation), rank=2)],
        tf.reshape(preprocessing.rewards(episode.reward)[0, :-1], [-1, model.heads.count]),
    )
    imagined = Course(
        model.decoder.means(latent), model.outcome(latent).reward * model.reward_scale()
    )
    return tf.nest.map_structure(np.asarray, (real, imagined))


def _figure(specs: Any, reward_names: Any, real: Course, imagined: Course, seen: int) -> Figure:
    curves, images = [], []
    for number, (spec, *pair) in enumerate(zip(specs, real.observation, imagined.observation)):
        if axes := encoding.image_axes(spec):
            images.append([_pictures(x, spec, axes) for x in pair])
        else:
            entries = np.stack(pair).transpose(2, 0, 1)
            curves += [(f"observation {number}[{i}]", both) for i, both in enumerate(entries)]
    rewards = np.stack([real.reward, imagined.reward]).transpose(2, 0, 1)
    names = [f"reward {name}" for name in reward_names] if reward_names[1:] else ["reward"]
    curves = [*curves[:_MOST_CURVES], *zip(names, rewards)]
    figure = Figure((8, 1 + 1.2 * len(curves) + 2 * len(images)), layout="constrained")
    grid = figure.add_gridspec(2 * len(images) + len(curves), _FRAMES)
    times = np.unique(np.linspace(0, len(real.reward) - 1, _FRAMES).astype(int))
    for row, pictures in enumerate(pictures for pair in images for pictures in pair):
        for column, time in enumerate(times):
            label = "" if column else ("real", "imagined")[row % 2]
            cell = figure.add_subplot(grid[row, column], xticks=[], yticks=[], ylabel=label)
            cell.set_title("" if row else f"step {time + 1}", size=8)
            cell.imshow(pictures[time], "gray", vmin=0, vmax=1)
    for row, (name, both) in enumerate(curves, 2 * len(images)):
        plot = figure.add_subplot(grid[row, :])
        lines = plot.plot(np.arange(len(both.T)) + 1, both.T, marker=".")
        plot.axvline(seen - 0.5, color="grey", linestyle=":")
        plot.set_title(name, size=9, loc="left")
    plot.set_xlabel("Step. Right of the dotted line, the model knows only the actions.")
    figure.legend(lines, ["real", "imagined"], loc="outside upper right", ncols=2)
    return figure


def _pictures(vectors: np.ndarray, spec: tf.TensorSpec, axes: tuple[int, int]) -> np.ndarray:
    """[T, height, width], or with three colours. Any other channels are averaged."""
    shaped = tf.reshape(vectors, [-1, *spec.shape])
    images = encoding.as_image(shaped, tf.TensorSpec(spec.shape), axes).numpy().clip(0, 1)
    return images if images.shape[-1] == 3 else images.mean(-1)
