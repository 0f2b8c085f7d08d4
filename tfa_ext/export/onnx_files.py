"""`policy.onnx` acts as the export's `act` does, and `sample.onnx` draws."""

import contextlib
import importlib.util
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.acting.reading import Untranslatable
from tfa_ext.agents import ModularAgent
from tfa_ext.export.base import Format, Job, require_agreement
from tfa_ext.export.cases import Cases
from tfa_ext.export.signatures import NEXT_STATE, NOISE, Signature

_ROWS_WITHOUT_A_RUNTIME = 16


class Onnx(Format):
    file, draws = "policy.onnx", False

    def write(self, job: Job) -> None:
        import onnx

        from tfa_ext.export import onnx_graph

        draws = self.draws or job.agent.policy is not job.agent.greedy_policy
        signature, cases = Signature(job.agent, draws), job.cases
        cases = _with_draws(signature, cases) if draws else cases

        def function(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            return {NEXT_STATE if k == "state" else k: x for k, x in signature(inputs).items()}

        with _unrolled(job.agent):
            model = onnx_graph.translated(function, signature.specs, cases.first(1).inputs)
        noise = {"noise_size": signature.specs[NOISE].shape[1]} if draws else {}
        onnx.helper.set_model_props(model, {"tfa_ext": json.dumps(job.about | noise)})
        has_runtime = importlib.util.find_spec("onnxruntime")
        try:
            onnx.checker.check_model(model, full_check=True)
            serve = _runtime(model) if has_runtime else _reference(model)
            require_agreement(serve, cases if has_runtime else cases.first(_ROWS_WITHOUT_A_RUNTIME))
        except Untranslatable:
            raise
        except Exception as error:  # Each library has classes of its own.
            raise Untranslatable(f"this policy: {error!s:.300}") from None
        (job.folder / self.file).write_bytes(model.SerializeToString())


class SamplingOnnx(Onnx):
    file, draws = "sample.onnx", True

    def suits(self, agent: ModularAgent) -> bool:
        return agent.policy is agent.greedy_policy and Signature.can_draw(agent)


def _with_draws(signature: Signature, cases: Cases) -> Cases:
    """Given the same numbers, TensorFlow and ONNX must draw the same actions."""
    shape = len(cases.is_tied), signature.specs[NOISE].shape[1]
    inputs = cases.inputs | {NOISE: np.random.default_rng(0).random(shape, np.float32)}
    drawn = tf.function(signature, autograph=False)(tf.nest.map_structure(tf.constant, inputs))
    return cases._replace(
        inputs=inputs, wanted=tf.nest.map_structure(np.asarray, drawn) | _probabilities_in(cases)
    )


def _probabilities_in(cases: Cases) -> dict[str, np.ndarray]:
    return {name: x for name, x in cases.wanted.items() if name.startswith("probabilities")}


def _runtime(model: Any) -> Callable[[dict], dict]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return _serving(session, model)


def _reference(model: Any) -> Callable[[dict], dict]:
    import onnx.reference

    return np.errstate(all="ignore")(_serving(onnx.reference.ReferenceEvaluator(model), model))


def _serving(session: Any, model: Any) -> Callable[[dict], dict]:
    names = ["state" if x.name == NEXT_STATE else x.name for x in model.graph.output]
    return lambda inputs: dict(zip(names, session.run(None, inputs)))


@contextlib.contextmanager
def _unrolled(agent: ModularAgent) -> Iterator[None]:
    """Keras's recurrent layers then read a sequence step by step, with no loop in the graph."""
    layers = [x for x in agent.greedy_policy.submodules if isinstance(x, tf.keras.layers.RNN)]
    before = [(x.unroll, getattr(x, "_could_use_gpu_kernel", False)) for x in layers]
    for layer in layers:
        layer.unroll, layer._could_use_gpu_kernel = True, False
    try:
        yield
    finally:
        for layer, values in zip(layers, before):
            layer.unroll, layer._could_use_gpu_kernel = values
