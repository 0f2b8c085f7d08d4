"""Opens a run, to ask its agent what it would do and what it expects."""

import functools
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfa_ext._core import seeding
from tfa_ext._core.errors import InputError, require
from tfa_ext._core.factories import make_part
from tfa_ext._core.tensors import Nest, as_input_errors, unwrapped
from tfa_ext._files.output_files import is_table_run
from tfa_ext.agents import ModularAgent
from tfa_ext.agents.needs import distinct_estimators
from tfa_ext.config import bindings, isolation
from tfa_ext.config.reader import Config
from tfa_ext.data import sources
from tfa_ext.environments.adapters import action_repeat_of
from tfa_ext.environments.sources import EnvironmentSource
from tfa_ext.evaluation.inputs import Inputs, is_outside
from tfa_ext.evaluation.scoring import own_global_randomness
from tfa_ext.export.interface import batched, interface_of
from tfa_ext.networks import WorldModel
from tfa_ext.networks.dynamics import LATENT
from tfa_ext.networks.steps import Steps
from tfa_ext.policies.base import POLICY, AgentContext, NetworkPolicy
from tfa_ext.runs import about_logs, results
from tfa_ext.runs.folder import RunFolder, Which

_log = logging.getLogger("tfa_ext")


class Run:
    """A run's agent, with functions of raw observations that take batches and give NumPy arrays.

    Each is called as the export's `act` is: with `observation`, and where they apply `mask`,
    `state`, `preference` and `reward`. Only those that suit the agent exist.

    Attributes:
      act: the actions of the agent's `policy`, and with a state, (actions, the next state).
      sample: likewise, drawn from the policy with a `seed`. A Q agent's policy is its greedy one.
      action_probabilities: [B, n], for discrete actions.
      values: [B], the expected discounted return, with a last axis for any vector reward.
      q_values: [B, n], and -inf where the mask forbids. For float actions it takes `action`, and
        gives [B]. Several critics are averaged.
      q_statistics: a dict with the "mean" and "std" of Q over dropout masks or an ensemble's
        members, each [B, n]. They are -inf and 0 where the mask forbids.
      outside_training: [B], whether any input lies outside the range that training saw. The other
        functions warn of such an input once. It exists if `result` has `input_ranges`.
      metrics: the columns of `metrics.csv` as arrays, with NaN for an empty cell.
      result: what `result.json` holds, or None if the run is unfinished.
    """

    def __init__(self, agent: ModularAgent, folder: Path, own: isolation.Bindings) -> None:
        self.agent, self.folder, self._bindings = agent, folder, own
        self.metrics, self.result = results.read_metrics(folder), results.read_result(folder)
        targets = agent.target_networks()
        self._critics = {k: x for k, x in agent.networks.items() if k not in targets}
        owners = dict.fromkeys(agent.needs.state_owners.values())
        companions = {name: agent.networks[name] for name in owners if name != POLICY}
        context = AgentContext(agent.preprocessing, companions, records=False)
        specs = agent.time_step_spec, agent.action_spec
        self._policy = agent.greedy_policy
        if companions:
            self._policy = NetworkPolicy(*specs, agent.networks[POLICY], seed=0, context=context)
        self._interface = interface_of(agent, self._policy)
        functions = self._interface.functions()
        functions |= {"values": self._values} if self._givers("value") else {}
        functions |= {"q_values": self._q_values} if self._givers("action_value") else {}
        self._ranges, self._warned = (self.result or {}).get("input_ranges", {}), set[str]()
        self._inputs = Inputs(agent.time_step_spec.observation)
        if self._ranges:
            self.outside_training = self._outside_training
        vars(self).update({name: self._for_arrays(name, x) for name, x in functions.items()})

    def initial_state(self, batch_size: int) -> np.ndarray:
        """Zeros. With the state of recurrent critics, it may be wider than an export's."""
        return np.zeros((batch_size, self._interface.state_size), np.float32)

    def decide(
        self,
        table: Any,
        output: str | os.PathLike | None = None,
        *,
        explore: bool = False,
        values: bool = False,
        seed: int | None = None,
        sheet: str | None = None,
        read: Mapping[str, str] | None = None,
    ) -> Any:
        """For a run from a table, what `tfa-ext act` does with the flags of these names.

        `table` is a file or a data frame. Without an `output` file, it returns a new data frame
        with the decisions. With one, it returns a summary of them.
        """
        require(self.agent.codec, f"'{self.folder}' was not trained on a table, with --action.")
        from tfa_ext.tables import outputs

        if output is None:
            require(sources.is_frame(table), "Give a data frame, or name an output file.")
        else:
            outputs.require_writable(Path(output))
        rows = self._decider.sheet(table, sheet, is_whole=output is not None)
        with self._bindings.applied():
            random = np.random.default_rng(seed) if explore else None
            decided = self._decider(rows, read or {}, random, values)
        if output is None:
            return outputs.as_frame(decided, table)
        outputs.write(decided, Path(output))
        return decided.summary

    @functools.cached_property
    def _decider(self) -> Any:
        from tfa_ext.tables import deciding, judging
        from tfa_ext.tables.knowledge import Knowledge

        known, discount = Knowledge.stored(self.folder), np.mean(self.agent.needs.lead.gamma())
        policy = self.agent.greedy_policy
        outcomes = functools.cache(functools.partial(known.of_returns, policy, float(discount)))
        return deciding.Decider(known, judging.actions_of(policy), outcomes)

    def _outside_training(self, observation: Nest) -> np.ndarray:
        forms = [{"observation": form["observation"]} for form in self._interface.forms]
        given = _converted(forms, {"observation": observation})
        if masks := self._interface.forms[0].get("mask"):  # No input, so any will do.
            given["mask"] = tf.nest.map_structure(lambda _: False, masks)
        return self._is_outside(given).any(1)

    def _is_outside(self, given: dict[str, Nest]) -> np.ndarray:
        whole = self._interface.with_mask(given["observation"], given.get("mask"))
        return is_outside(self._inputs.table(whole), list(self._ranges.values()))

    def _warn_of_ranges(self, given: dict[str, Nest]) -> None:
        for (name, ends), is_out in zip(self._ranges.items(), self._is_outside(given).any(0)):
            if is_out and name not in self._warned:
                self._warned.add(name)
                _log.warning(
                    "'%s' is outside the range that training saw, %.5g to %.5g, so the answer is "
                    "an extrapolation. `outside_training` says for which rows.",
                    *(name, *ends),
                )

    def _givers(self, kind: str) -> list[str]:
        """A policy that is a Q table speaks for itself. Another table's value is not its own."""
        if "table" in self._critics[POLICY].gives:
            return [POLICY]
        first = {id(network): name for name, network in reversed(self._critics.items())}
        has = [name for name in first.values() if kind in self._critics[name].gives]
        return [name for name in has if kind != "value" or "table" not in self._critics[name].gives]

    def _mean(self, kind: str, time_step: TimeStep, state: Nest, action: Nest = None) -> tf.Tensor:
        """Values [B, H] or tables [B, C, n, H], with any H of one scalar return averaged."""
        (steps, states), found = self._policy.read(time_step, state), []
        packed = None if action is None else self._interface.layout.pack(action)
        for name in self._givers(kind):
            network, owner = self._critics[name], self.agent.needs.state_owners.get(name, "")
            seen = self._seen_by(network, steps, states)
            prediction = network(seen, states.get(owner, ()), action=packed)[0]
            is_table = kind == "action_value" and not network.takes_action
            values = tf.transpose(prediction.table, [0, 2, 3, 1]) if is_table else prediction.value
            values = self._estimator_of(name).in_reward_units(values)
            if is_table and tf.is_tensor(steps.mask):
                values = tf.where(steps.mask[..., tf.newaxis], values, -np.inf)
            found.append(values if network.heads.scalarizer else tf.reduce_mean(values, -1))
        return tf.add_n(found) / len(found)

    def _seen_by(self, network: Any, steps: Steps, states: dict[str, Nest]) -> Steps:
        """A network that is attached to a world model reads its latent."""
        model = self._critics[POLICY]
        if not (isinstance(model, WorldModel) and network in model.submodules):
            return steps
        latent = model(steps, states[POLICY])[0].extras[LATENT]
        return model.reading(latent, steps.mask, steps.trade_off)

    def _estimator_of(self, name: str) -> Any:
        """What sets the unit of that network's values. A stage with its own data has its own."""
        stages = [x for x in self.agent.update.stages if x.data and name in x.moved]
        return (distinct_estimators(stages) or [self.agent.needs.lead])[0]

    def _values(self, time_step: TimeStep, state: Nest) -> tf.Tensor:
        return self._mean("value", time_step, state)

    def _q_values(self, time_step: TimeStep, state: Nest, action: Nest = None) -> Nest:
        takes_action = self._critics[self._givers("action_value")[0]].takes_action
        require(
            takes_action == (action is not None),
            "Give q_values an `action`." if takes_action else "q_values gives Q of every action.",
        )
        q = self._mean("action_value", time_step, state, action)
        return q if takes_action else self._interface.by_action(q)

    def _for_arrays(self, name: str, function: Callable[..., Nest]) -> Callable[..., Nest]:
        @functools.partial(tf.function, autograph=False, reduce_retracing=True)
        def graph(usual: dict[str, Nest], own: dict[str, Nest]) -> Nest:
            return function(*self._interface.arguments(**usual), **own)

        def call(observation: Nest, mask: Nest = None, state: Nest = None, **more: Nest) -> Nest:
            own = {}
            if name == "sample":
                seed = more.pop("seed", None)
                own["seed"] = tf.constant(seeding.resolve(None) if seed is None else seed, tf.int64)
            if name == "q_values" and (action := more.pop("action", None)) is not None:
                spec = tf.nest.map_structure(batched, unwrapped(self.agent.action_spec))
                own["action"] = _converted([{"action": spec}], {"action": action})["action"]
            given = {"observation": observation, "mask": mask, "state": state, **more}
            usual = _converted(
                self._interface.forms, {k: x for k, x in given.items() if x is not None}
            )
            with self._bindings.applied(), as_input_errors():
                answer = tf.nest.map_structure(np.asarray, graph(usual, own))
            if self._ranges:
                self._warn_of_ranges(usual)
            return answer

        return call


def load_run(
    folder: str | os.PathLike, checkpoint: Which = "last", agent: ModularAgent | None = None
) -> Run:
    """Builds a run's agent from its `config.gin`, with the weights of the "last" or "best" policy.

    The caller's gin bindings stay as they are. The environment is made once, for its specs. For a
    run that was set up in Python, give an `agent` that is built as that one was.
    """
    require(checkpoint in ("last", "best"), f"checkpoint is 'last' or 'best', not {checkpoint!r}.")
    require(
        agent is None or isinstance(agent, ModularAgent),
        "load_run takes a built agent, such as the `agent` of the run's Trainer.",
    )
    run, own = RunFolder(folder), isolation.Bindings()
    with own.applied(), own_global_randomness():
        codec = _schema_of(run.path)
        agent = agent or _built(run, codec)
        agent.codec = codec
        run.restore(agent, checkpoint)
        return Run(agent, run.path, own)


def names_an_agent(folder: Path) -> bool:
    path = folder / "config.gin"
    return path.is_file() and bool(Config([str(path)]).value_of("Trainer.agent"))


def _schema_of(folder: Path) -> Any:
    if not is_table_run(folder):
        return None
    from tfa_ext.tables.knowledge import Knowledge

    return Knowledge.stored(folder).schema


def _built(run: RunFolder, codec: Any) -> ModularAgent:
    path = run.path / "config.gin"
    require(path.is_file(), f"'{run.path}' is no run folder: it has no config.gin.")
    require(names_an_agent(run.path), "This run was set up in Python: give load_run its `agent`.")
    Config([str(path)], ["load_environment.batch_size = 1", "load_environment.workers = 0"]).apply()
    about = bindings.is_bound("Trainer.data") and about_logs.read(run.path)
    with run.settings.applied():
        run.settings.planned_steps = int(bindings.bound("Trainer.steps") or run.settings.steps)
        if codec or about:
            specs, repeat = codec.specs() if codec else about_logs.specs_in(about or {}), 1
        else:
            with EnvironmentSource(bindings.bound("Trainer.environment")).opened(0) as environment:
                specs = environment.time_step_spec(), environment.action_spec()
                repeat = action_repeat_of(environment)
        seed = seeding.derive(bindings.bound("Trainer.seed") or 0, "agent")
        agent = make_part(bindings.bound("Trainer.agent"), ModularAgent, "agent", *specs, seed=seed)
    agent.action_repeat = repeat
    return agent


def _converted(forms: list[dict[str, Nest]], given: dict[str, Nest]) -> dict[str, Nest]:
    """Tensors for the first form that `given` fits."""

    def convert(spec: Any, value: Any) -> Any:
        if isinstance(spec, dict):
            require(isinstance(value, dict) and value.keys() == spec.keys(), "")
            return {key: convert(part, value[key]) for key, part in spec.items()}
        if isinstance(spec, tuple | list):
            return tf.nest.pack_sequence_as(
                spec, tf.nest.flatten([convert(*pair) for pair in zip(spec, value, strict=True)])
            )
        array = np.asarray(value)
        cast = array.astype(spec.dtype.as_numpy_dtype)
        require(spec.shape.is_compatible_with(array.shape), "")
        require(not spec.dtype.is_integer or (cast == array).all(), "")
        return tf.constant(cast)

    for form in forms:
        try:
            return convert(form, given)
        except (ValueError, TypeError):
            continue
    wanted = tf.nest.map_structure(lambda x: f"{x.dtype.name} {x.shape.as_list()}", forms[0])
    raise InputError(f"Give a batch, with None for its size, as {wanted}.")
