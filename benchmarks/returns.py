"""Lambda returns at [1000, 256] beside TF-Agents' `value_ops`: `python -m benchmarks.returns`."""

import statistics
import timeit

import numpy as np

from tfa_ext.cli import startup


def main():
    startup.load_library()
    import tensorflow as tf
    from tf_agents.utils import value_ops

    from tfa_ext import returns

    def stock(reward, value, bootstrap, discount):
        return value + value_ops.generalized_advantage_estimation(
            value, bootstrap, discount, reward, 0.95
        )

    functions = [tf.function(lambda *x: returns.lambda_return(*x, 0.95, 0)), tf.function(stock)]
    reward, value, discount = tf.unstack(tf.random.stateless_uniform([3, 1000, 256], [0, 0]))
    calls = [lambda f=f: f(reward, value, value_end, discount).numpy() for f in functions]
    value_end = value[0]
    np.testing.assert_allclose(calls[0](), calls[1](), 1e-4)
    rounds = [[timeit.timeit(call, number=30) / 30 * 1e3 for call in calls] for _ in range(3)]
    mine, theirs = map(statistics.median, zip(*rounds))
    print(f"\nLambda returns: {mine:.2f} ms against {theirs:.1f} ms, {theirs / mine:.1f}x")


if __name__ == "__main__":
    main()
