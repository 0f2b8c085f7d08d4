"""Calls a traced function with next to no Python, and if asked beside the calling thread."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._core import limits
from tfa_ext._runtime import devices


class DirectCall:
    """Traces `function`, and calls it on arrays without matching its arguments.

    A public call spends longer in Python than a small update takes, so this one goes through
    TensorFlow's private modules where it can.

    Attributes:
      start: takes a list of arrays and gives flat tensors. With `in_background` it may return
        before they are computed, and then reading one waits.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        specs: Sequence[tf.TensorSpec],
        jit_compile: bool = False,
    ) -> None:
        graph = tf.function(function, autograph=False, jit_compile=jit_compile)
        self._concrete, self._specs = graph.get_concrete_function(*specs), specs
        self.start: Callable[..., list[tf.Tensor]] = self._start_publicly
        if not devices.has_accelerator():  # Only the public call places a function.
            with contextlib.suppress(ImportError, AttributeError):
                self.start = _private_start(self._concrete, specs)

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        return [result.numpy() for result in self.start(arrays)]

    def _start_publicly(
        self, arrays: Sequence[Any], in_background: bool = False
    ) -> list[tf.Tensor]:
        tensors = [tf.constant(array, spec.dtype) for array, spec in zip(arrays, self._specs)]
        return tf.nest.flatten(self._concrete(*tensors))


def traced_once(function: Callable[..., Any], jit_compile: bool = False) -> Callable[..., Any]:
    """Like `tf.function`, for nests of tensors. Saving a model would trace one of those again."""
    graph, traces = tf.function(function, autograph=False, jit_compile=jit_compile or None), {}

    def call(*arguments: Any) -> Any:
        key = str(tf.nest.map_structure(lambda x: (x.shape, x.dtype), arguments))
        if key not in traces:
            traces[key] = graph.get_concrete_function(*arguments)
        return traces[key](*arguments)

    return call


def _private_start(concrete: Any, specs: Sequence[tf.TensorSpec]) -> Callable[..., list[tf.Tensor]]:
    from tensorflow.python.eager.context import context
    from tensorflow.python.eager.execute import quick_execute
    from tensorflow.python.eager.executor import new_executor
    from tensorflow.python.framework.ops import EagerTensor

    runtime, captured = context(), concrete.captured_inputs
    name, outputs = concrete.inference_fn.name.decode(), len(concrete.outputs)
    options = tuple(itertools.chain(*runtime.function_call_options.as_attrs().items()))
    host = f"{runtime.host_address_space()}/device:CPU:0"
    dtypes = [spec.dtype.as_datatype_enum for spec in specs]
    # Its thread is TensorFlow's own. One of Python's would wait for the interpreter's lock.
    background, has_cores = functools.cache(lambda: new_executor(True)), limits.core_count() > 1

    def start(arrays: Sequence[Any], in_background: bool = False) -> list[tf.Tensor]:
        tensors = [EagerTensor(array, host, dtype) for array, dtype in zip(arrays, dtypes)]
        if not (in_background and has_cores):
            return quick_execute(name, outputs, tensors + captured, options, runtime)
        usual, runtime.executor = runtime.executor, background()
        try:
            return quick_execute(name, outputs, tensors + captured, options, runtime)
        finally:
            runtime.executor = usual

    return start
