"""Packages whose usual install has no CUDA code, and how each gets its GPU build. From their READMEs and wheels."""

import re
from typing import Literal

import msgspec

# The end of a GPU build's name, alone or in a pin: `cumm-cu124`, `qiskit-aer-gpu`, `openmm-cuda-12`.
GPU_NAME = re.compile(r"-(?:gpu|cuda(?:-?\d+x?)?|cu\d+)(?=$|==)")


class CpuBuild(msgspec.Struct, frozen=True):
    distributions: str  # a pattern
    advice: str
    # An extension is handed the GPU's tensors. A bystander mostly comes along for work on the CPU.
    role: Literal["library", "extension", "bystander"] = "library"


def _swap(name: str) -> str:
    return f"Uninstall it, and install `{name}`."


def _compile(variables: str = "") -> str:
    return f"Compile it from source with `ongpu build`{f', and {variables} set' if variables else ''}."


ROWS = (
    CpuBuild("qiskit-aer", _swap("qiskit-aer-gpu")),
    CpuBuild("pycolmap", _swap("pycolmap-cuda12")),
    CpuBuild("onnxruntime-genai", _swap("onnxruntime-genai-cuda")),
    CpuBuild("open3d-cpu", _swap("open3d")),
    CpuBuild("mxnet(-mkl|-native)?", "Uninstall it, and install the wheel for your CUDA, such as `mxnet-cu117`."),
    CpuBuild("pennylane-lightning", "Install `pennylane-lightning-gpu` too, and use the device `lightning.gpu`."),
    CpuBuild("sherpa-onnx", "Install a `+cuda` build from its own index, which its documentation names."),
    CpuBuild("pywhispercpp", _compile("GGML_CUDA=1")),
    CpuBuild("stable-diffusion-cpp-python", _compile("CMAKE_ARGS=-DSD_CUDA=ON")),
    CpuBuild("dlib(-bin)?", "Install cuDNN, and compile `dlib` from source with `ongpu build`."),
    CpuBuild(
        "spconv", "Uninstall it and `cumm`, and install the wheel for your CUDA, such as `spconv-cu126`.", "extension"
    ),
    # These leave their kernels out where the install finds no toolkit, or cannot import PyTorch.
    CpuBuild("groundingdino(-py)?|sam-?2|auto-gptq|mamba-ssm|causal-conv1d", _compile(), "extension"),
    CpuBuild(
        "opencv-(contrib-)?python(-headless)?",
        "No wheel on PyPI has CUDA. " + _compile("CMAKE_ARGS=-DWITH_CUDA=ON"),
        "bystander",
    ),
    CpuBuild("decord", "No wheel on PyPI has CUDA. Compile it with CMake's `-DUSE_CUDA=ON`.", "bystander"),
)
# For a package that is known only by what its binaries say.
OTHER = CpuBuild("", "Install its CUDA build, which may have another name or index, or compile it with `ongpu build`.")
# PyTorch labels these `+cpu`, though they have no other build.
NEVER_CUDA = ("torchtext", "torchdata")
_ANY = re.compile("|".join(row.distributions for row in ROWS))


def is_listed(distribution: str) -> bool:
    return _ANY.fullmatch(distribution) is not None


def row_of(distribution: str) -> CpuBuild:
    return next((row for row in ROWS if re.fullmatch(row.distributions, distribution)), OTHER)
