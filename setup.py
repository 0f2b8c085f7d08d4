"""Packaging. The pins are the newest set in which TF-Agents, Reverb and Gymnasium work together."""

import sys
from pathlib import Path

from setuptools import find_packages, setup

if sys.version_info[:2] not in ((3, 10), (3, 11)):
    sys.exit("tfa_ext needs Python 3.10 or 3.11: TF-Agents 0.19 does not install on others.")

setup(
    name="tfa_ext",
    version="0.1.0",
    description="Fast, composable reinforcement learning for TF-Agents",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.10,<3.12",
    packages=[*find_packages(include=["tfa_ext", "tfa_ext.*"]), "tfa_ext.gin_configs"],
    package_dir={"tfa_ext.gin_configs": "gin_configs"},
    package_data={"tfa_ext": ["py.typed"], "tfa_ext.gin_configs": ["*.gin"]},
    entry_points={"console_scripts": ["tfa-ext = tfa_ext.cli:main"]},
    install_requires=[
        "tf-agents==0.19.0",
        "tensorflow==2.15.1",
        "tensorflow-probability==0.23.0",
        "gin-config==0.5.0",
        "numpy==1.26.4",
        "gymnasium==1.2.3",  # 1.3 renames Taxi-v3, and 1.4 lifts typing-extensions.
        "typing-extensions==4.5.0",  # Later ones break the stock PolicySaver.
        "setuptools<82",  # TensorBoard 2.15 imports pkg_resources.
        "dm-reverb==0.14.0; sys_platform == 'linux' and platform_machine == 'x86_64'",
        "tqdm>=4.66",
        "matplotlib>=3.8",
    ],
    extras_require={
        "multi-objective": ["mo-gymnasium==1.3.2", "moocore==0.3.2"],
        "box2d": ["box2d==2.3.10"],
        "mujoco": ["mujoco==4.2.0", "imageio>=2.14"],
        "benchmarks": ["bsuite==0.3.6", "minatar==1.0.15"],
        "dev": [
            "pytest==9.2.0",
            "pytest-xdist==3.9.0",
            "ruff==0.17.8",
            "mypy==1.10.1",
            "pytest-timeout==2.4.0",
        ],
    },
)
