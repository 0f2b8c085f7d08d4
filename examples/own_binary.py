"""Your own binary: `python own_binary.py --root_dir runs/own --gin_file own_binary.gin`."""

import gin
from absl import app, flags

import tfa_ext.configurables  # noqa: F401  (registers everything, and the shipped files)
from tfa_ext.train import Trainer

ROOT_DIR = flags.DEFINE_string("root_dir", None, "The run folder.", required=True)
GIN_FILE = flags.DEFINE_multi_string("gin_file", [], "Config files.")
GIN_BINDINGS = flags.DEFINE_multi_string("gin_bindings", [], "Single bindings.")


def is_solved(row):
    return row.get("eval_return_mean", 0) >= 475


def main(_):
    gin.parse_config_files_and_bindings(GIN_FILE.value, GIN_BINDINGS.value)
    result = Trainer(ROOT_DIR.value, callbacks=[is_solved]).run()
    print(f"return: {result['eval_return_mean']:.0f}")


if __name__ == "__main__":
    app.run(main)
