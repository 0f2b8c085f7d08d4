"""PPO on gymnax's CartPole, compiled end to end. The arguments are a work, steps and a seed."""

import sys

import gymnax
import jax
import jax.numpy as jnp
import optax

from benchmarks.peers.timing import Clock

WIDTH, LENGTH, EPOCHS, MINIBATCHES, ROLLOUTS_PER_CALL = 8, 128, 4, 4, 20
TASK, PHYSICS = gymnax.make("CartPole-v1")


def layers(key, outputs, last_gain):
    shapes, gains = [(4, 64), (64, 64), (64, outputs)], [2**0.5, 2**0.5, last_gain]
    return [
        (jax.nn.initializers.orthogonal(gain)(part, shape), jnp.zeros(shape[1]))
        for part, shape, gain in zip(jax.random.split(key, 3), shapes, gains)
    ]


def forward(network, x):
    for kernel, bias in network[:-1]:
        x = jnp.tanh(x @ kernel + bias)
    return x @ network[-1][0] + network[-1][1]


def log_prob(actor, observation, action):
    return (jax.nn.log_softmax(forward(actor, observation)) * jax.nn.one_hot(action, 2)).sum(-1)


def loss(weights, observation, action, old, advantage, target):
    ratio = jnp.exp(log_prob(weights[0], observation, action) - old)
    gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
    return (0.25 * (forward(weights[1], observation)[..., 0] - target) ** 2 - gain).mean()


def collect(weights, world, key):
    def step(world, key):
        (observation, state), keys = world, jax.random.split(key, WIDTH + 1)
        action = jax.random.categorical(keys[0], forward(weights[0], observation))
        advance = jax.vmap(TASK.step, (0, 0, 0, None))
        *after, reward, terminated, truncated, _ = advance(keys[1:], state, action, PHYSICS)
        return tuple(after), (observation, action, reward, terminated | truncated)

    world, (observation, action, reward, done) = jax.lax.scan(
        step, world, jax.random.split(key, LENGTH)
    )
    value = forward(weights[1], jnp.concatenate([observation, world[0][None]]))[..., 0]
    discount = 0.99 * (1 - done)
    terms = reward + discount * value[1:] - value[:-1], 0.95 * discount
    _, advantage = jax.lax.scan(
        lambda x, t: (t[0] + t[1] * x,) * 2, jnp.zeros(WIDTH), terms, reverse=True
    )
    scaled = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    batch = (
        observation,
        action,
        log_prob(weights[0], observation, action),
        scaled,
        advantage + value[:-1],
    )
    return world, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch), done.sum()


def main(steps, seed):
    size = WIDTH * LENGTH
    rate = optax.linear_schedule(1e-3, 0.0, steps // size * EPOCHS * MINIBATCHES)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5))

    def iterate(carried, key):
        (weights, moments), world = carried
        keys = jax.random.split(key, EPOCHS + 1)
        world, batch, episodes = collect(weights, world, keys[0])
        orders = jax.vmap(lambda key: jax.random.permutation(key, size))(keys[1:])

        def descend(learner, rows):
            gradient = jax.grad(loss)(learner[0], *(x[rows] for x in batch))
            change, moments = optimizer.update(gradient, learner[1])
            return (optax.apply_updates(learner[0], change), moments), None

        learner, _ = jax.lax.scan(
            descend, (weights, moments), orders.reshape(EPOCHS * MINIBATCHES, -1)
        )
        return (learner, world), episodes

    run = jax.jit(lambda x, key: jax.lax.scan(iterate, x, jax.random.split(key, ROLLOUTS_PER_CALL)))
    keys = jax.random.split(jax.random.key(seed), 4)
    weights = layers(keys[0], 2, 0.01), layers(keys[1], 1, 1.0)
    world = jax.vmap(TASK.reset, (0, None))(jax.random.split(keys[2], WIDTH), PHYSICS)
    carried, clock, stride = (
        ((weights, optimizer.init(weights)), world),
        Clock(steps),
        size * ROLLOUTS_PER_CALL,
    )
    for done in range(stride, steps + stride, stride):
        carried, episodes = jax.block_until_ready(run(carried, jax.random.fold_in(keys[3], done)))
        clock.tick(done)
    clock.report(stride / episodes.sum())  # CartPole pays 1 a step.


if __name__ == "__main__":
    main(*map(int, sys.argv[2:]))
