"""Real framework environments, built once and cached. `python -m tests.support.stacks NAME...` builds them ahead."""

import asyncio
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import uv

CACHE = Path(os.environ.get("ONGPU_STACKS") or platformdirs.user_cache_dir("ongpu-stacks"))


@dataclass(frozen=True)
class Recipe:
    conda: tuple = ()  # from conda-forge; without any, the environment is a venv of the running Python
    wheels: tuple = ()  # one `uv pip install` for each string, in order
    pip: tuple = ()  # the same through pip, for what relies on pip's configuration or its overwriting


TF_LISTS_GPU = "import tensorflow as tf; print(bool(tf.config.experimental.list_physical_devices('GPU')))"
PY36 = ("python 3.6.*", "pip")
RECIPES = {
    "tf-2.0": Recipe(PY36, ("tensorflow-gpu==2.0.0 protobuf<3.20 h5py<3 grpcio<1.49",)),
    "tf-mixed": Recipe(PY36, ("tensorflow-gpu==1.8.0 protobuf<3.20 grpcio<1.49",), ("tensorflow==1.9.0",)),
    "tf-1.1": Recipe(("python 2.7.*", "pip"), pip=("tensorflow-gpu==1.1.0 protobuf<3.18",)),
    "chainer-2": Recipe(PY36, ("chainer==2.0.1 protobuf<3.20",)),
    "tf-1.12": Recipe(PY36, ("tensorflow-gpu==1.12.0 protobuf<3.20 grpcio<1.49 h5py<3",)),
    "tf-1.9-cpu": Recipe(PY36, ("tensorflow==1.9.0 protobuf<3.20 grpcio<1.49",)),
    "cuda-10.0": Recipe(("cudatoolkit 10.0.*", "cudnn 7.6.5.*")),
    "cuda-10.1": Recipe(("cudatoolkit 10.1.*", "cudnn 7.6.5.*")),
    "tf-2.21": Recipe(wheels=("tensorflow==2.21.0",)),
    "tf-2.21-cuda": Recipe(wheels=("tensorflow[and-cuda]==2.21.0",)),
    "tf-2.20-cuda": Recipe(wheels=("tensorflow[and-cuda]==2.20.0",)),
    "tf-2.22-cuda": Recipe(wheels=("tensorflow[and-cuda]==2.22.0",)),
    "torch-2.14": Recipe(wheels=("torch==2.14.1 torchvision==0.29.1",)),
    "torch-2.5": Recipe(wheels=("torch==2.5.1 numpy",)),
    "torch-2.6": Recipe(wheels=("torch==2.6.0 numpy setuptools",)),
    "torch-cpu": Recipe(pip=("torch==2.13.0+cpu numpy",)),
    "nvjitlink-12.1": Recipe(wheels=("nvidia-nvjitlink-cu12==12.1.105",)),
    "jax-cpu": Recipe(wheels=("jax==0.10.2",)),
    "jax-cuda": Recipe(wheels=("jax[cuda12]==0.10.2",)),
    "cupy": Recipe(wheels=("cupy-cuda12x==13.6.0",)),
    "cupy-ctk": Recipe(wheels=("cupy-cuda12x[ctk]==14.1.1",)),
    "chainer": Recipe(PY36, ("chainer==7.8.1 cupy-cuda100==7.8.0 fastrlock==0.8",)),
    "ort": Recipe(wheels=("onnxruntime-gpu==1.23.2",)),
    "ort-1.27": Recipe(wheels=("onnxruntime-gpu==1.27.0",)),
    "ort-cuda": Recipe(wheels=("onnxruntime-gpu[cuda,cudnn]==1.23.2",)),
    "ctranslate2": Recipe(wheels=("ctranslate2==4.6.0 setuptools<80",)),
    "gpu-node": Recipe(
        ("python 3.12.*",), ("torch==2.11.0 jax[cuda13]==0.11.2 cupy-cuda13x==14.2.0 numpy==2.5.2 onnxruntime==1.30.0",)
    ),
    "vllm": Recipe(wheels=("vllm==0.36.0",)),
    "jupyter": Recipe(wheels=("ipykernel",)),
    "ray": Recipe(wheels=("ray[client]==2.61.0",)),
    **{f"python-{version}": Recipe((f"python {version}.*",)) for version in ("3.6", "3.10", "3.13")},
}


def stack(name):
    """The prefix of the named environment, built if the cache lacks it or its recipe has changed."""
    recipe, prefix = RECIPES[name], CACHE / name
    stamp = prefix / ".recipe"
    if not stamp.exists() or stamp.read_text() != repr(recipe):
        shutil.rmtree(prefix, ignore_errors=True)
        build(recipe, prefix)
        stamp.write_text(repr(recipe))
    return prefix


def fresh(name, prefix):
    """A private environment that a test may change. The installers' caches make it quick."""
    build(RECIPES[name], prefix)
    return prefix


def site_of(name):
    return next(stack(name).glob("lib/python*/site-packages"))


def build(recipe, prefix):
    python = prefix / "bin/python"
    if recipe.conda:
        asyncio.run(conda_install(recipe.conda, prefix))
    else:
        subprocess.run([sys.executable, "-m", "venv", *([] if recipe.pip else ["--without-pip"]), prefix], check=True)
    for step in recipe.wheels:
        subprocess.run([uv.find_uv_bin(), "pip", "install", "-q", "--python", python, *step.split()], check=True)
    for step in recipe.pip:
        command = [python, "-m", "pip", "install", "-q", *step.split()]
        if subprocess.run(command).returncode:  # CPU builds of PyTorch are on its own index unless pip has a copy
            subprocess.run([*command, "--extra-index-url", "https://download.pytorch.org/whl/cpu"], check=True)


async def conda_install(specs, prefix):
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], list(specs), virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    for wanted in sys.argv[1:] or RECIPES:
        print(stack(wanted), flush=True)
