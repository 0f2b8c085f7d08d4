"""Packaging. `constraints/` has the exact versions that the tests run with."""

from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

WITH_REVERB, CURRENT = "python_version < '3.12'", "python_version >= '3.12'"


def where(marker, *requirements):
    return [f"{requirement}; {marker}" for requirement in requirements]


class BuildWithStartupFile(build_py):
    """Puts `tfa_ext.pth` into site-packages, in an editable install too."""

    def run(self):
        super().run()
        top = self.get_finalized_command("install").install_lib
        self.copy_file("tfa_ext.pth", top if self.editable_mode else self.build_lib)


setup(
    name="tfa_ext",
    version="0.2.0",
    description="Fast, composable reinforcement learning for TF-Agents",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.10,<3.14",
    packages=[*find_packages(include=["tfa_ext", "tfa_ext.*"]), "tfa_ext.gin_configs"],
    package_dir={"tfa_ext.gin_configs": "gin_configs"},
    package_data={
        "tfa_ext": ["py.typed", "runs/*.json", "reports/*.html"],
        "tfa_ext.gin_configs": ["*.gin"],
    },
    cmdclass={"build_py": BuildWithStartupFile},
    entry_points={"console_scripts": ["tfa-ext = tfa_ext.cli:main"]},
    install_requires=[
        "gin-config>=0.5,<0.6",
        "tqdm>=4.66",
        "matplotlib>=3.8",
        "scipy>=1.11",
        "onnx>=1.16",
        *where(
            WITH_REVERB,
            "tf-agents>=0.19,<0.20",  # It pins TFP, and typing-extensions for its PolicySaver.
            "tensorflow>=2.15,<2.16",  # Reverb is built against it.
            "numpy>=1.24,<2",
            "onnx<1.18",  # Later ones need a later typing-extensions.
            "gymnasium>=1.1,<1.4",  # 1.4 needs a later typing-extensions.
            "setuptools<82",  # TensorBoard 2.15 imports pkg_resources.
        ),
        f"dm-reverb>=0.14,<0.15; {WITH_REVERB} and sys_platform == 'linux' "
        "and platform_machine == 'x86_64'",
        # TF-Agents itself is installed without its pins, by the README's second command.
        *where(
            CURRENT,
            "tensorflow>=2.20,<2.23",
            "tf-keras>=2.20,<2.23",
            "tensorflow-probability>=0.25,<0.26",
            "tensorboard>=2.20",
            "numpy>=1.26,<2.4",  # 2.4 breaks TF-Agents' CategoricalProjectionNetwork.
            "gymnasium>=1.1,<1.5",
            "gym>=0.17,<=0.23.0",
            "pygame-ce>=2.5",
            "pillow",
            "setuptools",  # TF-Agents imports distutils.
            "wrapt>=2.2",  # Earlier ones break PolicySaver.
        ),
    ],
    extras_require={
        "multi-objective": [
            "mo-gymnasium>=1.3.2,<1.4",
            f"mo-gymnasium<1.3.3; {WITH_REVERB}",  # Its pygame-ce overwrites TF-Agents' pygame.
            f"mo-gymnasium>=1.3.3; {CURRENT}",
            "moocore>=0.2",
        ],
        "tuning": [
            "optuna>=4,<6",
            f"sqlalchemy<2; {WITH_REVERB}",  # Those of 2 that fit typing-extensions fail in Optuna.
        ],
        "data": [
            "pyarrow>=16",
            f"pyarrow<26; {WITH_REVERB}",  # Later ones need NumPy 2.
            "openpyxl>=3.1",
            "defusedxml",  # With it, openpyxl refuses XML that expands without end.
            "python-dateutil>=2.8",
        ],
        "explain": ["jinja2>=3.1", "scikit-learn>=1.4"],
        "games": ["pettingzoo>=1.25,<2", "open_spiel>=1.6,<3"],
        "atari": ["ale-py>=0.11", "opencv-python-headless>=4.8"],
        "dm-control": [
            "dm_control>=1.0.20; python_version < '3.13'",
            # Its labmaze, which the suite does not use, has no later build: see docs/installing.md.
            *where("python_version >= '3.13'", "mujoco", "dm-env", "lxml", "pyparsing"),
        ],
        "onnx": ["onnxruntime>=1.17"],
        "box2d": ["box2d>=2.3.10"],
        "mujoco": ["mujoco>=3.2", "imageio>=2.14"],
        "benchmarks": ["bsuite>=0.3.6", "minatar>=1.0.15", "pandas>=2"],
        "dev": [
            "pandas>=2",
            "pytest>=8",
            "pytest-xdist>=3",
            "pytest-timeout>=2",
            "ruff>=0.17",
            "mypy>=1.10",
            f"mypy<1.11; {WITH_REVERB}",  # Later ones need a later typing-extensions.
        ],
    },
)
