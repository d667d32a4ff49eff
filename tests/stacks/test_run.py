"""Guarding and capping real frameworks. PyTorch's cap is in test_torch_judges.py."""

import pytest

from tests.support.stacks import stack

pytestmark = pytest.mark.stacks
EAGER = "import tensorflow as tf; from tensorflow.python.eager import context; o = context.context().config.gpu_options; print(o.per_process_gpu_memory_fraction, o.allow_growth)"
SESSION = "import tensorflow as tf; tf = getattr(tf.compat, 'v1', tf); o = tf.Session({})._config.gpu_options; print(o.per_process_gpu_memory_fraction, o.allow_growth)"


@pytest.mark.parametrize(
    ("name", "script", "expected"),
    [
        pytest.param("tf-2.0", EAGER, "0.8 True", marks=pytest.mark.ci),
        ("tf-2.0", SESSION.format(""), "0.8 True"),
        ("tf-1.9-cpu", SESSION.format(""), "0.8 True"),
        ("tf-1.9-cpu", SESSION.format("config=tf.ConfigProto()"), "0.8 True"),
        ("tf-2.21", EAGER, "0.8 True"),
        ("tf-2.22-cuda", EAGER, "0.8 True"),
        ("jax-cuda", "from jaxlib import xla_client as x; o = x.generate_pjrt_gpu_plugin_options(); print(o['memory_fraction'], o['preallocate'])", "0.8 False"),
        ("cupy-ctk", "from cupy.cuda import memory; print(memory._parse_limit_string()['fraction'])", "0.8"),
    ],
    ids=lambda value: value[:12],
)  # fmt: skip
def test_each_framework_receives_its_cap(machine, name, script, expected):
    machine.gpu().set(XLA_PYTHON_CLIENT_MEM_FRACTION=0.3)
    done = machine.ongpu(
        "run", "--memory-fraction", "0.8", "--memory-growth", "--", stack(name) / "bin/python", "-c", script
    )
    assert done.stdout.strip() == expected, done.stderr


def test_tensorflow_is_capped_on_python_2(machine):
    """The real 1.1 cannot be imported without CUDA 8, so a stand-in with its layout comes first on the path."""
    session = (
        "class Options: pass\n"
        "class config_pb2:\n    class ConfigProto: gpu_options = Options()\n"
        "class BaseSession(object):\n    def __init__(self, target='', graph=None, config=None): self.config = config\n"
    )
    client = machine.home / "tensorflow/python/client"
    client.mkdir(parents=True)
    for package in (client, *client.parents[:2]):
        (package / "__init__.py").touch()
    (client / "session.py").write_text(session)
    script = "from tensorflow.python.client.session import *; print(BaseSession().config.gpu_options.per_process_gpu_memory_fraction)"
    done = machine.gpu().ongpu("run", "--memory-fraction", "0.8", "--", stack("tf-1.1") / "bin/python", "-c", script)
    assert done.stdout == "0.8\n", done.stderr
