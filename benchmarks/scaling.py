"""How speed and memory hold as runs grow: `python -m benchmarks.scaling`."""

import timeit

import numpy as np

from benchmarks.speed import ours
from tfa_ext.cli import startup

ENVIRONMENTS, ROWS = (
    "--gin_param=load_environment.batch_size",
    "--gin_param=UpdateSchedule.batch_size",
)
RUNS = [
    ("bench_ppo", 100_000),
    ("bench_ppo", 1_000_000),
    (f"bench_ppo {ENVIRONMENTS}=80", 100_000),
    (f"bench_ppo {ROWS}=1280", 100_000),
    ("bench_trpo", 80_000),
    ("bench_trpo", 800_000),
    ("bench_dqn", 8_000),
    ("bench_dqn", 80_000),
    ("bench_ppo_compiled", 200_000),
    ("bench_ppo_compiled", 2_000_000),
]


def replay():
    startup.load_library()
    from tfa_ext import environments, presets
    from tfa_ext.replay import PrioritizedMemory, UniformMemory
    from tfa_ext.train import UpdateSchedule

    cartpole = environments.load("CartPole-v1")
    agent = presets.dqn(cartpole.time_step_spec(), cartpole.action_spec())
    for kind in (UniformMemory, PrioritizedMemory):
        for capacity in (100_000, 1_000_000):
            schedule = UpdateSchedule(agent, memory := kind(capacity))
            rows = np.zeros((10_000, 1), schedule.collected.dtype)
            rows["step_type"] = rows["next_step_type"] = 1
            for _ in range(capacity // len(rows)):
                memory.add(rows)
            size = sum(x.nbytes for x in memory.get_state().values() if isinstance(x, np.ndarray))
            draw = min(timeit.repeat(lambda m=memory: m.sample(64, 1, None), number=1000)) * 1e3
            print(
                f"{kind.__name__}({capacity:,}): {size / 1e6:.0f} MB, {draw:.0f} us for 64 windows"
            )


def main():
    print("\n| Config | Steps | Steps/s | Peak MB |\n|---|---|---|---|")
    for flags, steps in RUNS:
        run, name = ours(flags, steps, 0), flags.replace("--gin_param=", "")
        print(
            f"| `{name}` | {steps:,} | {run['steps_per_second']:,.0f} | {run['megabytes']:,.0f} |",
            flush=True,
        )
    replay()


if __name__ == "__main__":
    main()
