"""Messages that no signature spells out, read by their meaning; and their harmless look-alikes."""

import re

import pytest

import ongpu
from ongpu.logs import meaning
from ongpu.logs.catalogue import signatures

BUG = "\nTraceback (most recent call last):\nKeyError: 'label'\n"
FAULTS = {
    "no-gpu": [
        "Exception: Couldn't locate a usable NVIDIA card",
        "There are no available device(s) that support CUDA",
        "Neither CUDA nor MPS is present, so the CPU it is",
        "RuntimeError: the renderer can only be used on CUDA devices. Pass --cpu to skip this check.",
    ],
    "driver-missing": ["error: NVIDIA drivers aren't installed", "The CUDA driver (version 12) could not be opened"],
    "driver-too-old": ["Your graphics driver is outdated", "fatal: the CUDA 13 backend needs a more recent driver"],
    "cpu-only-build": ["ValueError: this copy of the solver has not been built with GPU offloading"],
    "gpu-too-old": ["Only CUDA devices with SM 5.0 and higher are supported", "Error: fused kernels need sm80+"],
    "arch-mismatch": ["GPU#0 error: architecture (30) is not supported"],
    "toolkit-missing": ["CMake Error at gpu.cmake:3 (message):\n\n  Specify CUDA_TOOLKIT_ROOT_DIR"],
    "cuda-version-mismatch": ["RuntimeError: solve requires CUDA version >= 12.4"],
    "cudnn-version-mismatch": ["Error: the headers of cuDNN (9.1) are fine. The library's version is wrong: too old."],
    "compiler-mismatch": ["RuntimeError: Your compiler (c++ 4.8.5) is too old"],
    "out-of-memory": ["[E] Requested amount of GPU memory (4294967296 bytes) could not be allocated."],
    "gpu-hidden": ["ValueError: GPU 3 does not exist"],
    "cuda-fork": ["CUDA error at pool.cuh 36: initialization error"],
    "framework-missing": ["step 1 done " * 200 + "ImportError: Please install apex to train in mixed precision."],
}
HARMLESS = [
    # Another noun, or another subject.
    "RuntimeError: No GPU temperature handle found.",
    "RuntimeError: cuDNN could not find an algorithm for this shape",
    "RuntimeError: FlashAttention only supports head dimensions up to 256",
    "ValueError: Unsupported architecture: resnet19",
    "NameError: name 'cuda' is not defined",
    "train.py: error: the following arguments are required: --gpu",
    "Namespace(no_cuda=False, no_gpu=False)",
    "GPU 0: NVIDIA GeForce RTX 4060\ni915 0000:00:02.0: [drm] GPU HANG: ecode 5:1:020fffff",
    "The export is portable, no NVIDIA GPU required.",
    # Advice, probes and quoted source.
    "If no GPU is found, the model runs on the CPU.",
    "ValueError: bad shape. Make sure that your CUDA version is not too old.",
    "checking for nvcc... missing",
    'File "a.py", line 3, in main\n  gpu_missing = report("no CUDA card")\nTypeError: report() takes no arguments',
    # Warnings about what is optional.
    "flash_attn is not installed. Using PyTorch's own attention.",
    "[error] xformers is not available, falling back to sdpa",
    " [WARNING]  NVIDIA Inference is only supported on Ampere and newer architectures",
    "WARNING: Compute Capability < 8.0 is not supported by the V1 Engine. Falling back to V0.",
    "Installed CUDA version 12.4 does not match the version torch was compiled with 12.1 but since the APIs are compatible, accepting this combination",
    # The log goes on to show that the line did not matter.
    "could not locate an NVIDIA card" + BUG,
    "could not locate an NVIDIA card\nload_tensors: offloaded 33/33 layers to GPU",
]


def errors(text):
    return [finding.code for finding in ongpu.explain(text).errors]


@pytest.mark.parametrize(("code", "text"), [(code, text) for code, texts in FAULTS.items() for text in texts])
def test_a_programs_own_wording(code, text):
    if code == "no-gpu":  # such a line does not say why
        assert errors(text)[0] == ongpu.explain(text).candidates[0]
    else:
        assert errors(text)[:1] == [code]


@pytest.mark.parametrize("text", HARMLESS)
def test_no_alarm(text):
    assert errors(text) == []


def test_an_exact_message_outranks_a_wording():
    assert errors("Error: couldn't locate an NVIDIA card\nError 802: system not yet initialized") == ["driver-fault"]


def test_every_word_of_a_rule_can_occur():
    """A word that a concept swallows, or a concept that does not exist, would silently never match."""
    concepts = {concept.strip() for _, concept in meaning._concepts()} | {"N", "RAISED", "STATED"}
    for row in signatures().values():
        for word in re.findall(r"(?<![\w*.\\])[A-Za-z][\w.]*(?![\w*.\\])", " ".join(row.means + row.hints)):
            assert word in concepts or meaning.sentences(word) == [f" {word} "], word


def test_a_build_for_a_later_minor_than_the_drivers_is_said_to_run():
    log = "pytorch version: 2.14.1+cu130\nDevice: cuda:0 Tesla T4\n"
    log += "RuntimeError: The NVIDIA driver on your system is too old (found version 12020)."
    assert "which this driver runs too, as it does every CUDA 12." in ongpu.explain(log).findings[0].remedy.text
