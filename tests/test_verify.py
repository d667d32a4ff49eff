"""How verify judges a child. Real frameworks run in tests/stacks; here NumPy's few needed calls are scripted."""

import json

import pytest

from ongpu.model.findings import Report
from ongpu.render.verify import verify_text
from ongpu.verify import reference

# An array that answers with whatever the test has prepared, from whichever device it says.
CUPY = """
import json, os, signal, sys, time, types
answers = iter(json.load(open(os.environ["ANSWERS"])))
class Array:
    shape, device = (8, 4, 3, 3), types.SimpleNamespace(id=int(os.environ.get("LIES_ON", 0)))
    def same(self, *_, **__): return self
    dot = sum = __getitem__ = __mul__ = __add__ = same
    def tolist(self): return next(answers)
def array(*_):
    exec(os.environ.get("FIRST", ""))
    return Array()
cuda = types.SimpleNamespace(Device=lambda _: types.SimpleNamespace(use=lambda: None))
"""


@pytest.fixture
def verify(machine, env):
    env.add(
        "cupy-cuda12x",
        "12.3.0",
        {"cupy/__init__.py": CUPY, "cupy/cuda/thrust.so": {"kernels": "sm_90"}, "cupy/cuda/cudnn.so": {}},
    )

    def run(*arguments, spoil=lambda value: value, **variables):
        right = reference.answers()
        (machine.home / "answers").write_text(json.dumps([right["product"], list(map(spoil, right["convolution"]))]))
        return machine.set(ANSWERS="answers", **variables).report("verify", "--python", env, *arguments)

    return run


def test_right_results_pass_within_tf32_rounding(verify, machine):
    report = verify(spoil=lambda value: value * 1.001, FIRST="import ctypes; ctypes.CDLL('libcuda.so.1')")
    assert report["verdict"] == "ready"
    assert report["trials"][0]["loaded"] == [f"{machine.driver}/libcuda.so.1"]


@pytest.mark.parametrize("spoil", [lambda value: 0, lambda value: float("nan"), lambda value: [value, value]])
def test_wrong_results(verify, spoil):
    assert verify(spoil=spoil).codes == ["wrong-results"]


def test_each_card_is_tried_and_must_really_be_used(verify, machine):
    machine.gpu("H100", "H100")
    report = verify()
    assert [trial["passed"] for trial in report["trials"]] == [True, False]
    assert report.codes == ["cpu-fallback"]
    assert verify("--device", "0")["verdict"] == "ready"
    assert verify("--device", "2").codes == ["gpu-hidden"]


@pytest.mark.parametrize(
    ("first", "words"),
    [
        ("print('last words', file=sys.stderr); os.kill(os.getpid(), signal.SIGSEGV)", "signal 11"),
        ("print('last words', file=sys.stderr, flush=True); time.sleep(60)", "hung"),
        ("raise OSError('last words')", "exited with code 1"),
        ("print('last words', file=sys.stderr); sys.exit(0)", "exited with code 0"),
    ],
)
def test_crash_or_hang_is_a_finding(verify, first, words):
    report = verify("--timeout", "3", FIRST=first)
    assert report.codes == ["verify-failed"]
    assert words in report.text and "last words" in report.text


def test_a_failure_that_doctor_foresaw_is_one_finding(verify, machine):
    machine.gpu("K80", driver="470.256.02")
    report = verify(FIRST="raise OSError('no kernel image')")
    assert report.codes == ["gpu-too-old"] and "no kernel image" in report.text


def test_nothing_runs_on_a_broken_driver(verify):
    report = verify(SIM_CUINIT=803)
    assert (report.codes, report["trials"]) == (["driver-library-mismatch"], [])


def test_a_failure_is_explained_from_the_childs_output(verify):
    report = verify(FIRST="raise OSError('cudaErrorMemoryAllocation: out of memory')")
    assert report.codes == ["out-of-memory"] and "failed on GPU 0" in report.text


def test_a_file_that_several_libraries_load_is_listed_once():
    class Verified(Report, frozen=True):
        trials: tuple = ()

    loaded = {
        "torch": ["/a/libcudnn.so"],
        "torchvision": ["/a/libcudnn.so", "/b/libnvjpeg.so"],
        "xformers": ["/a/libcudnn.so"],
    }
    text = verify_text(
        Verified(trials=[{"framework": name, "device": "cpu", "loaded": paths} for name, paths in loaded.items()])
    )
    assert (text.count("libcudnn.so"), text.count("libnvjpeg.so"), text.count("Loaded by")) == (1, 1, 2)
