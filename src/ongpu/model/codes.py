"""The cause codes. Scripts rely on them: add freely, never rename or remove.

scripts/generate.py makes docs/causes.md from the comments here.
"""

from typing import Literal

Code = Literal[
    "no-gpu",  # The machine has no NVIDIA card.
    "gpu-hidden",  # A variable, a bad device number, MIG or a scheduler hides the card.
    "container-no-gpu",  # The container was started without the GPU, or has lost it.
    "gpu-busy",  # Another process holds the card, or this user may not open it.
    "driver-missing",  # No working NVIDIA driver is loaded.
    "driver-too-old",  # The driver is older than the build's CUDA, its PTX or the card.
    "driver-library-mismatch",  # The driver's libraries and its kernel module differ.
    "driver-stub",  # A link-time stub is loaded in place of the driver's library.
    "driver-fault",  # The driver hangs, or a card fails: Xid, suspend, ECC, row remapping, its fabric, a needed reset.
    "gpu-degraded",  # The card works, but slowly: a narrow PCIe link, heat, a power brake. Never an error.
    "framework-missing",  # No framework is installed, or its files are damaged.
    "cpu-only-build",  # The installed build has no CUDA code.
    "gpu-too-old",  # The build or the driver no longer supports the card.
    "gpu-too-new",  # The card is newer than the build's kernels. A warning when PTX fits.
    "arch-mismatch",  # The build has no kernels for the card, in neither or an unknown direction.
    "unsupported-platform",  # No CUDA build exists for this system, processor or Python.
    "package-conflict",  # Packages overwrite each other, or were built for other versions of each other.
    "cuda-library-missing",  # A CUDA library is absent, damaged or off the search path.
    "cuda-version-mismatch",  # Another CUDA version stands in place of the wanted one, or versions are mixed.
    "cudnn-missing",  # cuDNN is absent, or the build was made without it.
    "cudnn-version-mismatch",  # cuDNN is too old for the build, too new for the card, or mixed.
    "system-library-missing",  # A library that is not NVIDIA's is absent.
    "toolkit-missing",  # nvcc, ptxas, libdevice or CUDA's headers are needed and not found.
    "compiler-mismatch",  # The host compiler, glibc or libstdc++ does not suit the build.
    "build-tools-missing",  # A C compiler, Python's headers or another build tool is absent.
    "out-of-memory",  # The GPU's memory ran out.
    "host-out-of-memory",  # The machine's memory, or its shared memory, ran out.
    "cuda-fork",  # A process forked after CUDA had started.
    "nccl-failure",  # Communication between GPUs failed.
    "program-bug",  # The program is at fault: a device-side assert, tensors on mixed devices.
    "wrong-results",  # The device computed something other than the CPU did.
    "verify-failed",  # A test kernel crashed or hung, for no recognised reason.
    "bench-failed",  # A benchmark crashed or hung, for no recognised reason.
    "install-failed",  # An installer could not resolve, download or write something.
    "install-unfinished",  # `fix` or `setup` was interrupted in this environment, or is still running.
    "other-python",  # A command in a notebook's cell examined the shell's Python, which is not the kernel's.
    "restart-needed",  # A notebook's kernel started before the environment or its library path was changed.
    "cpu-fallback",  # Work that was meant for the GPU ran on the CPU.
    "gpu-underused",  # The GPU mostly waits for the CPU.
    "gpu-slower-than-cpu",  # The CPU does this work faster.
    "harmless",  # A line of a log that alarms people and needs nothing done. Always a note.
    "host-unreachable",  # Another machine did not answer.
    "aws-quota",  # The account's quota does not allow the instance.
    "aws-capacity",  # AWS has no such instance free in that zone.
    "aws-access",  # AWS credentials are missing or have expired, or an action is denied.
    "aws-failed",  # AWS could not be reached, refused a call, or lacks what the run needs, such as a default VPC.
    "aws-interrupted",  # The instance stopped, or the results could not be fetched, before the run was complete.
    "aws-left",  # Something is still on AWS, and may cost money. Never an error.
]

NO_KERNELS = {"gpu-too-old", "gpu-too-new", "arch-mismatch"}
NO_NVIDIA_GPU = {"no-gpu", "driver-missing", "container-no-gpu"}
_RELATED = (
    {"cuda-library-missing", "cuda-version-mismatch", "cudnn-missing", "cudnn-version-mismatch"},
    NO_KERNELS,
    NO_NVIDIA_GPU,
)


def same_fault(one: Code, other: Code) -> bool:
    """Return whether two codes can be one fault, seen with more or fewer facts."""
    return one == other or any({one, other} <= group for group in _RELATED)
