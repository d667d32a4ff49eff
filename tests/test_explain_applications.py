"""What applications and build tools print, in logs that are written for the tests from their source."""

from pathlib import Path

import msgspec
import pytest

import ongpu
from ongpu.logs import catalogue

OLLAMA_WITH_A_GPU = 'level=INFO msg="inference compute" id=GPU-1 library=CUDA compute=8.6 name=CUDA0\n'
OLLAMA_WITHOUT = 'level=INFO msg="inference compute" id=cpu library=cpu name=cpu\n'
LLAMA_NO_GPU = (
    "warning: no usable GPU found, --gpu-layers option will be ignored\n"
    "warning: one possible reason is that llama.cpp was compiled without GPU support\n"
)
CPU_CACHE = "llama_kv_cache:        CPU KV buffer size =   64.00 MiB\n"
CACHE_TOTAL = "llama_kv_cache: size =  128.00 MiB (4096 cells)\n"
YOLO_BANNER = "Ultralytics 8.3.1 Python-3.11.9 torch-2.4.1+cu121 CPU (Some processor)\n"

FAULTS = [
    ('msg="Dynamic LLM libraries" runners=[cpu]', "cpu-only-build", "GPU runners"),
    ("Dynamic LLM libraries [cpu cpu_avx cpu_avx2]", "cpu-only-build", "GPU runners"),
    ('msg="cuda driver library init failure: 999"\n' + OLLAMA_WITHOUT, "driver-fault", "nvidia_uvm"),
    ('msg="NVIDIA driver too old" device=a driver=535 required_driver="550 or newer"\n' + OLLAMA_WITHOUT, "driver-too-old", "550"),
    ('msg="skipping CUDA device - compute capability not in compiled architectures"\n' + OLLAMA_WITHOUT, "gpu-too-old", "5.0"),
    ("Error: llama runner process has terminated: error loading model: unable to allocate CUDA0 buffer", "out-of-memory", "num_ctx"),
    (OLLAMA_WITH_A_GPU + "Restarting\n" + OLLAMA_WITHOUT, "cpu-fallback", "OLLAMA_DEBUG"),
    (LLAMA_NO_GPU, "cpu-only-build", "-DGGML_CUDA=ON"),
    (CPU_CACHE + CACHE_TOTAL, "cpu-only-build", "-DGGML_CUDA=ON"),
    ("ggml_cuda_init: failed to initialize CUDA: unknown error\n" + LLAMA_NO_GPU, "driver-fault", "reboot"),
    ("ggml_cuda_init: found 1 CUDA devices:\nload_tensors: offloaded 0/33 layers to GPU", "cpu-fallback", "-ngl"),
    ("RuntimeError: CUDA error: operation not supported\nCompile with `TORCH_USE_CUDA_DSA`", "gpu-too-old", "--disable-cuda-malloc"),
    ("Tesla T4\nValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0.", "gpu-too-old", "--dtype half"),
    ("torch.OutOfMemoryError: CUDA out of memory.\nRuntimeError: CUDA out of memory occurred when warming up sampler", "out-of-memory", "--max-num-seqs"),
    ("ImportError: Could not load any common_ops library!\n- ImportError: libnvrtc.so.13: cannot open shared object file", "cuda-library-missing", "CUDA 13"),
    ("Could not load library libcudnn_ops_infer.so.8. Error: libcudnn_ops_infer.so.8: cannot open shared object file", "cudnn-missing", "nvidia-cudnn-cu12==8.*"),
    ("RuntimeError: Library libcublas.so.11 is not found or cannot be loaded", "cuda-library-missing", "nvidia-cublas-cu11"),
    ("The third-party dynamic library (libcudnn.so) that Paddle depends on is not configured correctly.", "cudnn-missing", "link"),
    ("The installed PaddlePaddle package was compiled for 70 75 80 86 ,but your current GPU is 120", "gpu-too-new", "12.8"),
    ("Error Code 9: API Usage Error (Target GPU SM 120 is not supported by this TensorRT release.)", "gpu-too-new", ""),
    ("Error Code 9: API Usage Error (Target GPU SM 61 is not supported by this TensorRT release.)", "gpu-too-old", ""),
    ("xFormers can't load C++/CUDA extensions. xFormers was built for:\n PyTorch 2.3.0+cu121 with CUDA 1201 (you have 2.3.0+cpu)", "cpu-only-build", "CUDA"),
    ("Failed to initialize NVML: could not load NVML library.\nIf this is a GPU node, did you set the docker default runtime to `nvidia`?", "container-no-gpu", "runtimeClassName"),
    ("No CUDA toolset found.\nCMake Error: No CMAKE_CUDA_COMPILER could be found.", "toolkit-missing", "Visual Studio Integration"),
]  # fmt: skip

HEALTHY = [
    'msg="Dynamic LLM libraries" runners="[cpu cpu_avx cpu_avx2 cuda_v11_avx cuda_v12_avx]"',
    'msg="skipping CUDA device - compute capability not in compiled architectures"\n' + OLLAMA_WITH_A_GPU,
    'msg="failure during GPU discovery" OLLAMA_LIBRARY_PATH=rocm error="runner crashed"\n' + OLLAMA_WITH_A_GPU,
    'msg="model requires more system memory than is currently available, evicting a model to make space"',
    OLLAMA_WITH_A_GPU + 'msg="offloading output layer to CPU"\nmsg="offloaded 30/41 layers to GPU"',
    CPU_CACHE + "llama_kv_cache:      CUDA0 KV buffer size =   64.00 MiB\n" + CACHE_TOTAL,
    'WARNING: this card most likely does not support cuda-malloc, if you get "CUDA error" please run ComfyUI with: --disable-cuda-malloc',
    "WARNING Failed to import from vllm._C with ModuleNotFoundError(\"No module named 'vllm._C'\")",
    "WARNING Your device 'Tesla T4' (with compute capability 7.5) doesn't support torch.bfloat16. Falling back to torch.float16 for compatibility.",
    "WARNING CUDA out of memory in TaskAlignedAssigner with batch_size=8; retrying assignment one image at a time on GPU.",
    YOLO_BANNER + "PyTorch: starting from 'model.pt'\nONNX: export success",
    "[W] [TRT] Skipping tactic 3 due to insufficient memory on requested size of 900 detected for tactic 0x4.",
    "[W socket.cpp:697] [c10d] The client socket has failed to connect to [localhost]:29500 (errno: 99 - Cannot assign requested address).",
    "Retired Pages\n    Single Bit ECC     : 0\n    Double Bit ECC     : 0",
    '"State": {"Running": true, "OOMKilled": false}',
    "NVRM: nvAssertFailedNoLog: Assertion failed: 0 @ osapi.c:1\nIs CUDA available: True",
    "Copying zlibwapi.dll to the bin folder",
]  # fmt: skip


@pytest.mark.parametrize(("log", "code", "cure"), FAULTS)
def test_the_cause_comes_first_with_the_applications_own_remedy(log, code, cure):
    first = ongpu.explain(log).errors[0]
    assert first.code == code
    assert cure in first.remedy.text


@pytest.mark.parametrize("log", HEALTHY)
def test_what_healthy_runs_print_is_no_error(log):
    assert not ongpu.explain(log).errors


def test_no_signature_replaces_another_of_its_name():
    files = Path(catalogue.__file__).with_name("signatures").glob("*.toml")
    names = [name for file in files for name in msgspec.toml.decode(file.read_bytes())]
    assert sorted(names) == sorted(catalogue.signatures())
