"""Cap TensorFlow's GPU memory. Runs on Python 2.7 and 3.5 too, which its releases up to 2.1 support."""

import functools
import os
import sys

TYPE_CHECKING = False  # Python 2.7 has no `typing`
if TYPE_CHECKING:
    from typing import Any, Callable, Optional, Set  # noqa: F401

FRACTION = float(os.environ.get("ONGPU_MEMORY_FRACTION") or 0)
GROWTH = bool(os.environ.get("ONGPU_MEMORY_GROWTH"))


def limit(options):  # type: (Any) -> Any
    if FRACTION:
        options.per_process_gpu_memory_fraction = FRACTION
    if GROWTH:
        options.allow_growth = True
    return options


def cap_eager(module):  # type: (Any) -> None
    compute = getattr(module.Context, "_compute_gpu_options", None)
    if compute:
        module.Context._compute_gpu_options = lambda self: limit(compute(self))


def cap_sessions(module):  # type: (Any) -> None
    start = module.BaseSession.__init__

    @functools.wraps(start)
    def capped(self, target="", graph=None, config=None):  # type: (Any, str, Any, Any) -> None
        # Without a configuration, TensorFlow 2 takes the eager context's, which is capped already.
        if config is None and not hasattr(
            getattr(getattr(module, "context", None), "Context", None), "_compute_gpu_options"
        ):
            config = module.config_pb2.ConfigProto()
        if hasattr(config, "gpu_options"):
            limit(config.gpu_options)
        start(self, target, graph, config)

    module.BaseSession.__init__ = capped


def action_for(name):  # type: (str) -> Optional[Callable[[Any], None]]
    """Return what caps the module of this name once it is imported, if it is one of TensorFlow's two."""
    actions = {"python.eager.context": cap_eager, "python.client.session": cap_sessions}
    return actions.get(name.partition(".")[2]) if name.startswith("tensorflow") else None


class OldFinder(object):
    """The import hook before Python 3.6. It lets the usual import run, and then caps the module."""

    def __init__(self):  # type: () -> None
        self.seen = set()  # type: Set[str]

    def find_module(self, name, path=None):  # type: (str, Any) -> Any
        if name == "torch" and FRACTION and name not in self.seen:
            self.seen.add(name)
            sys.stderr.write("ongpu: PyTorch before 1.8 cannot cap its memory\n")
        return self if action_for(name) and name not in self.seen else None

    def load_module(self, name):  # type: (str) -> Any
        self.seen.add(name)
        try:
            __import__(name)
        finally:
            self.seen.remove(name)
        action, module = action_for(name), sys.modules[name]
        try:
            if action:
                action(module)
        except AttributeError as error:
            sys.stderr.write("ongpu: cannot cap the memory of this tensorflow: %s\n" % error)
        return module
