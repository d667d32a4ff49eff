"""Every worker in its real framework, held against the others and against NumPy."""

import functools
import resource
import subprocess

import msgspec
import numpy
import pytest
from PIL import Image

from ongpu.bench import mnist, runner
from ongpu.bench.choose import TrainerChoice
from ongpu.bench.jobs import mnist_job
from ongpu.bench.recipes import RECIPES
from ongpu.child import WORKERS
from ongpu.model.bench import BenchRun
from tests.support.stacks import stack
from tests.support.training import arrays, bench

pytestmark = pytest.mark.stacks
PARAMETERS = {"mlp": 1_796_010, "cnn": 1_199_882, "lenet": 1_663_370}
FRAMEWORKS = {
    "torch-cpu": "torch",
    "tf-2.0": "tensorflow",
    "tf-2.21": "tensorflow",
    "jax-cpu": "jax",
    "chainer": "chainer",
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two short epochs, each ending in a part of a batch. Dropout is the one thing that cannot be the same."""

    @functools.cache
    def train(name, framework, workload, precision="fp32"):
        recipe = RECIPES[workload]
        layers = [msgspec.structs.replace(layer, rate=0) for layer in recipe.layers]
        run = BenchRun(
            workload=workload,
            framework=framework,
            device="cpu",
            batch_size=recipe.batch_size,
            precision=precision,
            planned_samples=1,
        )
        job = mnist_job(
            run, mnist.MnistData(*arrays(450, 200), "", 450, ""), 2, msgspec.structs.replace(recipe, layers=layers)
        )
        folder = tmp_path_factory.mktemp("job")
        job.write(folder, run, None)
        choice = TrainerChoice(workload, framework, str(stack(name) / "bin/python"), [None], True, [])
        result = runner.follow(choice, folder, runner.TrainingProgress(run, job), 600, lambda _: None)
        assert run.finished, result.err
        return run

    return train


@pytest.mark.parametrize("workload", RECIPES)
@pytest.mark.parametrize("name", ["jax-cpu", "tf-2.0", "tf-2.21", "chainer"])
def test_every_worker_does_the_same_sums_as_pytorch(trained, name, workload):
    run, judge = trained(name, FRAMEWORKS[name], workload), trained("torch-cpu", "torch", workload)
    assert run.parameters == judge.parameters == PARAMETERS[workload]
    assert run.epochs[0].loss == pytest.approx(judge.epochs[0].loss, rel=0.002)
    assert run.epochs[1].loss == pytest.approx(judge.epochs[1].loss, rel=0.03)
    assert run.test_accuracy == pytest.approx(judge.test_accuracy, abs=0.03)


def test_numpy_does_the_same_sums_as_pytorch(trained):
    run, judge = trained("torch-cpu", "numpy", "mlp"), trained("torch-cpu", "torch", "mlp")
    assert [epoch.loss for epoch in run.epochs] == pytest.approx([epoch.loss for epoch in judge.epochs], rel=0.005)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", ["torch-cpu", "tf-2.21", "jax-cpu"])
def test_half_precision_stays_close(trained, name, precision):
    half, whole = (trained(name, FRAMEWORKS[name], "mlp", kind).epochs[0].loss for kind in (precision, "fp32"))
    assert half == pytest.approx(whole, rel=0.02) and half != whole


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_quick_learns_with_dropout(bare, name):
    (run,) = bench(bare, "cnn", "--quick", "--python", stack(name))["runs"]
    assert run["framework"] == FRAMEWORKS[name] and run["projected_seconds"] and run["epochs"][-1]["loss"] < 2.3


def test_a_gpu_that_cannot_start_gives_no_figure(machine):
    report = bench(machine, "--quick", "--python", stack("torch-2.14"), code=1)
    assert [run["device"] for run in report["runs"]] == ["cpu"] and report.errors


@pytest.fixture
def painting(bare):
    """Arguments that paint a slope of grey in the manner of red stripes."""
    Image.linear_gradient("L").resize((300, 200)).save(bare.home / "content.jpg")
    stripes = numpy.zeros((96, 96, 3), "uint8")
    stripes[:, numpy.arange(96) % 12 < 6, 0] = 255
    Image.fromarray(stripes).save(bare.home / "style.png")
    bare.online()
    return ["style", "--content", "content.jpg", "--style", "style.png", "--python", stack("torch-cpu"), "--out", "out"]


def redness(path):
    red, green, _ = numpy.asarray(Image.open(path), float).mean((0, 1))
    return red - green


def test_style_paints_with_real_weights(bare, painting):
    (run,) = bench(bare, *painting, "--backbone", "resnet18", "--size", "96", "--steps", "110")["runs"]
    assert [epoch["samples"] for epoch in run["epochs"]] == [100, 10] and run["epochs"][1]["loss"] < run["epochs"][0][
        "loss"
    ]
    assert run["projected_seconds"] == pytest.approx(1000 / run["samples_per_s"])
    assert Image.open(bare.home / "out/style.png").size == (96, 64) and redness(bare.home / "out/style.png") > 20


VGG = """
import sys, torch, torchvision
sys.path.insert(0, sys.argv[1])
from train_style import vgg19
torch.manual_seed(0)
layers = torch.nn.Sequential(*(
    torch.nn.AvgPool2d(2) if isinstance(layer, torch.nn.MaxPool2d) else layer for layer in torchvision.models.vgg19().features
))
weights, x = {"features." + name: value for name, value in layers.state_dict().items()}, torch.rand(1, 3, 32, 32)
torch.save(weights, sys.argv[2])
print([torch.equal(mine, layers[: end + 1](x)) for mine, end in zip(vgg19(weights, x), (1, 6, 11, 20, 29, 22))])
"""


def test_vgg19_is_torchvisions_and_loads_from_its_checkpoint(bare, painting):
    command = [
        stack("torch-2.14") / "bin/python",
        "-B",
        "-c",
        VGG,
        runner.child.WORKERS / "bench",
        bare.home / "vgg.pth",
    ]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == str([True] * 6)
    (run,) = bench(bare, *painting, "--weights", "vgg.pth", "--size", "64", "--steps", "20")["runs"]
    assert run["data"] == "vgg19 64x43" and redness(bare.home / "out/style.png") > 5


def test_when_memory_runs_out_the_size_that_fits_is_named_and_fits(bare, painting):
    limit = 1_000_000 * 1024
    bare.run = functools.partial(bare.run, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)))
    arguments = [*painting, "--backbone", "resnet18", "--steps", "2"]
    report = bench(bare, *arguments, "--size", "1600", code=1)
    assert report.codes[0] == "host-out-of-memory"
    size = report["findings"][0]["remedy"]["text"].split()[1].strip("`")
    assert 100 < int(size) < 1600 and bench(bare, *arguments, "--size", size, "--out", "again")["runs"]


PLACEMENT = """
import sys
sys.path.insert(0, sys.argv[1])
import main, tensorflow as tf, train_tensorflow
trainer = train_tensorflow.Trainer(main.Job(sys.argv[2]))
graph = trainer.guess.get_concrete_function(trainer.test_images[:2]).graph
devices = {operation.device[-5:] for operation in graph.get_operations() if operation.type in ("Conv2D", "MatMul")}
print(bool(tf.config.get_soft_device_placement()), devices)
"""


@pytest.mark.parametrize("name", ["tf-2.0", "tf-2.21"])
def test_tensorflow_may_not_move_the_work_to_another_device(name, tmp_path):
    run = BenchRun(workload="cnn", framework="tensorflow", device="cpu", batch_size=10, planned_samples=1)
    mnist_job(run, mnist.MnistData(*arrays(20, 10), "", 20, ""), 1, RECIPES["cnn"]).write(tmp_path, run, None)
    command = [stack(name) / "bin/python", "-B", "-c", PLACEMENT, WORKERS / "bench", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "False {'CPU:0'}\n", done.stderr
