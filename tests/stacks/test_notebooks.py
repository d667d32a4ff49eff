"""ongpu in a real Jupyter kernel, whose environment has a miniature PyTorch."""

import json
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

import ongpu
from tests.support.binaries import library
from tests.support.environments import CU124, Environment, toolkit
from tests.support.stacks import site_of, stack
from tests.support.wheels import torch_wheel

pytestmark = pytest.mark.stacks
NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def cells(machine, env):
    """Runs cells in a new kernel, and returns each one's outputs. The shell's Python is the system's."""
    borrowed = [site_of("jupyter"), sysconfig.get_path("purelib"), Path(ongpu.__file__).parents[1]]
    (env.site / "borrowed.pth").write_text("".join(f"{folder}\n" for folder in borrowed))
    (machine.home / "bin").mkdir()
    (machine.home / "bin/ongpu").symlink_to(Path(sys.executable).with_name("ongpu"))
    machine.set(PATH=f"{machine.home}/bin:/usr/bin:/bin", NO_COLOR=1)

    def run(*sources):
        client = [stack("jupyter") / "bin/python", "-I", Path(__file__).parents[1] / "support/cells.py"]
        with tempfile.TemporaryDirectory() as sockets:  # their paths must be short
            done = machine.run(*client, env.python, sockets, input=json.dumps(sources))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def text(outputs):
    return "".join(one.get("text") or one.get("data", {}).get("text/plain", "") for one in outputs)


def kinds(outputs):
    return [one["kind"] for one in outputs]


@pytest.mark.ci
def test_a_report_shows_itself_and_a_cuda_exception_is_explained(cells, machine, env):
    machine.gpu("5090")
    env.torch(version="2.5.1+<b>")
    others = [
        "1 / 0",
        "cuda_count = 0\n1 / cuda_count  # CUDA error: out of memory",
        "{}['cuda']",
        "gpu_count",
        "raise ValueError('gpu must be one of 0, 1')",
        "import pandas_that_is_absent",
        "open('/no/such/cuda/file')",
        "raise MemoryError",
        "raise KeyboardInterrupt",
        "ongpu.require_gpu()",
    ]
    failing = f"raise RuntimeError({NO_KERNELS!r})"
    wrapped = f"try:\n    {failing}\nexcept RuntimeError as error:\n    raise ValueError('training failed') from error"
    report, loaded, explained, chained, *silent, _, unloaded = cells(
        "import ongpu\nongpu.diagnose()", "%load_ext ongpu", failing, wrapped, *others, "%unload_ext ongpu", failing
    )
    page = report[0]["data"]["text/html"]
    assert "[gpu-too-new]" in text(report) and "Finding(" not in text(report) and "restart the kernel" in text(report)
    assert "[gpu-too-new]" in page and "&lt;b&gt;" in page and "<b>" not in page and "\x1b" not in page
    assert loaded == []
    for outputs in (explained, chained):
        assert kinds(outputs) == ["error", "display_data"]
        assert "[gpu-too-new]" in text(outputs) and "5090" in text(outputs), "it knows the kernel's machine"
    assert [kinds(outputs) for outputs in (*silent, unloaded)] == [["error"]] * (len(others) + 1)


def test_doctor_says_when_the_shell_has_another_python(cells, machine, env, tmp_path):
    env.torch()
    shells = Environment(tmp_path / "shell").torch()
    machine.set(VIRTUAL_ENV=shells)
    other, named, _, same = cells(
        "!ongpu doctor", f"!ongpu doctor --python {shells}", f"%env VIRTUAL_ENV={env}", "!ongpu doctor"
    )
    assert "[other-python]" in text(other) and f"ongpu doctor --python {env.python}" in text(other)
    assert all("PyTorch 2.5.1" in text(outputs) and "other-python" not in text(outputs) for outputs in (named, same))


def test_a_fix_in_a_cell_waits_for_no_answer_and_asks_for_a_restart(cells, machine, env, wheels):
    torch_wheel(wheels, "2.5.1", "12.4", CU124)
    env.torch(cuda=None)
    fix, codes = f"!ongpu fix --python {env}", "[finding.code for finding in __import__('ongpu').diagnose().findings]"
    before, asked, pasted, fixed, after = cells(codes, fix, "!ongpu explain", f"{fix} --yes", codes)
    assert "Add `--yes`" in text(asked) and "Name a file" in text(pasted) and "Restart the kernel" in text(fixed)
    assert (text(before), text(after)) == ("['cpu-only-build']", "['restart-needed']")

    from_a_terminal = f"import subprocess\nsubprocess.run(['setsid', '-f', '-w', 'env', '-u', 'GIT_PAGER', '-u', 'JPY_PARENT_PID', 'ongpu', 'fix', '--undo', '--python', '{env}'], capture_output=True, text=True).stderr"
    restarted, undone = cells(codes, from_a_terminal)
    assert text(restarted) == "[]" and "Restart the kernel" in text(undone)
    assert "Restart" not in machine.ongpu("fix", "--yes", "--python", env).stderr, "no kernel runs now"


def test_a_library_that_was_replaced_under_the_kernel(cells, env, tmp_path):
    loaded, newer = env.torch().site / "nvidia/cudnn/lib/libcudnn.so.9", library(tmp_path / "libcudnn.so.9")
    (shown,) = cells(
        f"import ctypes, os, ongpu\nctypes.CDLL('{loaded}')\nos.replace('{newer}', '{loaded}')\nongpu.diagnose()"
    )
    assert "[restart-needed]" in text(shown) and str(loaded) in text(shown)


def test_a_library_path_that_is_set_in_a_cell_is_too_late(cells, machine, env, tmp_path):
    folder = toolkit(tmp_path / "cuda", "10.0")
    machine.gpu("M60", driver="418.87")
    env.tensorflow()
    load, diagnose = "import ctypes\nctypes.CDLL('libcudart.so.10.0')", "__import__('ongpu').diagnose()"
    _, judge, late = cells(f"%env LD_LIBRARY_PATH={folder}:{machine.driver}", load, diagnose)
    assert kinds(judge) == ["error"] and "[restart-needed]" in text(late)
    machine.path.append(folder)
    judge, in_time = cells(load, diagnose)
    assert kinds(judge) == ["execute_result"] and "restart-needed" not in text(in_time)
