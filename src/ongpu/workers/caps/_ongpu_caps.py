"""Cap the GPU memory of the frameworks that no variable reaches, at the moment that each is imported."""

import contextlib
import functools
import os
import re
import sys
from typing import Any, Callable, Iterator, List, Optional

from _ongpu_tensorflow_caps import FRACTION, action_for

TORCH_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")  # PyTorch reads only the first that is set
TORCH_SETTING = "per_process_memory_fraction"
JAX_VARIABLES = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")  # the older name first
COMPUTE_MODE_ATTRIBUTE, COMPUTE_MODE_DEFAULT = 20, 0  # from cuda.h


def beside(spec: Any, name: str) -> str:
    try:
        with open(os.path.join(os.path.dirname(spec.origin), name), encoding="utf-8") as file:
            return file.read()
    except (OSError, TypeError):
        return ""


def warn(text: str) -> None:
    # A job whose standard error is closed or full must not fail here, nor later over what is left in a buffer.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        os.write(sys.stderr.fileno(), os.fsencode("ongpu: %s\n" % text))


def call_first(action: Callable[[], None], owner: Any, name: str) -> None:
    """Make `action` run before each call of the owner's function of this name, if it has one."""
    function = getattr(owner, name, None)
    if function is None:
        return

    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        action()
        return function(*arguments, **keywords)

    setattr(owner, name, wrapper)


def torch(spec: Any) -> None:
    version = re.search(r"__version__ = '(\d+)\.(\d+)", beside(spec, "version.py"))
    if version and tuple(map(int, version.groups())) >= (2, 10):
        add_torch_setting()
        # PyTorch reads the variable when CUDA starts, and a script may replace it until then.
        after(spec, lambda module: call_first(add_torch_setting, getattr(module, "_C", None), "_cuda_init"))
    else:
        remove_torch_setting()  # these releases raise on it, and a parent with a newer PyTorch leaves it behind
        after(spec, cap_older_torch)


def remove_torch_setting() -> None:
    for name in TORCH_VARIABLES:
        if TORCH_SETTING in os.environ.get(name, ""):
            kept = [part for part in os.environ.pop(name).split(",") if part and TORCH_SETTING not in part]
            if kept:
                os.environ[name] = ",".join(kept)


def add_torch_setting() -> None:
    remove_torch_setting()
    name = next((name for name in TORCH_VARIABLES if os.environ.get(name)), TORCH_VARIABLES[0])
    os.environ[name] = ",".join(filter(None, [os.environ.get(name), "%s:%s" % (TORCH_SETTING, FRACTION)]))


def cap_older_torch(module: Any) -> None:
    if hasattr(module.cuda, "set_per_process_memory_fraction"):
        module.cuda._lazy_call(lambda: cap_cards(module))  # when CUDA starts, which must not be before a fork
    else:
        warn("PyTorch before 1.8 cannot cap its memory")


def cards_of_this_process(count: int) -> List[int]:
    """Return the cards that it may use: all, unless it is a rank of torchrun and there is one card for each rank."""
    rank, ranks = os.environ.get("LOCAL_RANK", ""), os.environ.get("LOCAL_WORLD_SIZE", "")
    several_each = ranks.isdecimal() and 2 * int(ranks) <= count
    if rank.isdecimal() and int(rank) < count and not several_each:
        return [int(rank)]
    return list(range(count))


def cap_cards(module: Any) -> None:
    """Cap every card at the start, since PyTorch does not tell when a job first uses one."""
    cards, current = cards_of_this_process(module._C._cuda_getDeviceCount()), module.cuda.current_device()
    # The other allocators keep streams in the context that they were capped in, so theirs has to stay.
    native = getattr(module.cuda, "get_allocator_backend", lambda: "native")() == "native"
    for card in cards:
        try:
            with contextlib.ExitStack() as stack:
                if native and module.version.cuda:  # not ROCm
                    stack.enter_context(temporary_context(card, only_if_shared=len(cards) > 1))
                module.cuda.set_per_process_memory_fraction(FRACTION, card)
        except (OSError, RuntimeError) as error:
            warn("the memory of cuda:%d is not capped: %s" % (card, str(error).partition("\n")[0]))
    if module.cuda.current_device() != current:
        module.cuda.set_device(current)


@contextlib.contextmanager
def temporary_context(card: int, only_if_shared: bool) -> Iterator[None]:
    """Make a new CUDA context on this card current, then destroy it, which brings back the one before.

    To learn a card's size, PyTorch makes it the current device and asks CUDA. That would create the card's primary
    context, which holds hundreds of MiB until the job ends. CUDA's runtime uses a current context instead, if any.
    """
    import ctypes

    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")

    def call(name: str, *arguments: Any) -> None:
        status = getattr(driver, name)(*arguments)
        if status:
            raise RuntimeError("%s gave CUDA error %d" % (name, status))

    device, mode, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    call("cuDeviceGet", ctypes.byref(device), card)
    call("cuDeviceGetAttribute", ctypes.byref(mode), COMPUTE_MODE_ATTRIBUTE, device)
    if only_if_shared and mode.value != COMPUTE_MODE_DEFAULT:  # even a brief context could lock another job out
        raise RuntimeError("its compute mode does not let processes share it")
    call("cuCtxCreate_v2", ctypes.byref(context), 0, device)
    try:
        yield
    finally:
        driver.cuCtxDestroy_v2(context)


def cap_jaxlib(module: Any) -> None:
    """Leave one name of JAX's variable set whenever jaxlib reads it. It raises on both, and a script may set either."""
    source = beside(module.__spec__, "xla_client.py")
    name = next((name for name in JAX_VARIABLES if name in source), JAX_VARIABLES[0])

    def set_one_name() -> None:
        for other in JAX_VARIABLES:
            if other != name:
                os.environ.pop(other, None)
        os.environ[name] = str(FRACTION)

    set_one_name()
    for reader in ("generate_pjrt_gpu_plugin_options", "make_gpu_client"):
        call_first(set_one_name, module, reader)


def after(spec: Any, action: Callable[[Any], None]) -> None:
    execute = spec.loader.exec_module

    def execute_then_act(module: Any) -> None:
        execute(module)
        try:
            action(module)
        except AttributeError as error:
            warn("cannot cap the memory of this %s: %s" % (spec.name.split(".")[0], error))

    spec.loader.exec_module = execute_then_act


def hook_for(name: str) -> Optional[Callable[[Any], None]]:
    action = action_for(name)
    if action:
        return functools.partial(after, action=action)
    if FRACTION and name == "jaxlib.xla_client":
        return functools.partial(after, action=cap_jaxlib)
    return torch if FRACTION and name == "torch" else None


class Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        hook = hook_for(name)
        if not hook:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and hasattr(spec.loader, "exec_module"):
            hook(spec)
        return spec


sys.meta_path.insert(0, Finder())
