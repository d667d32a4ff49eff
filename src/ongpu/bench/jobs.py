"""What a worker is given: the settings and the arrays of one run."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy

from ongpu.bench.backbones import BACKBONES, Weights
from ongpu.bench.mnist import MnistData
from ongpu.bench.recipes import STYLE, MnistRecipe
from ongpu.bench.trainers import TRAINERS
from ongpu.bench.weights import first_weights
from ongpu.model.bench import BenchRun

# Keeps fp16's small gradients from becoming 0, while the largest stay far below its greatest number. Style's losses
# are means over millions of features.
_FP16_SCALE, _STYLE_SCALE = 128, 4096
_STYLE_ROUND = 100  # steps between two saved pictures


class TrainingJob(NamedTuple):
    settings: dict[str, Any]
    arrays: dict[str, Any]

    def write(self, folder: Path, run: BenchRun, limit: float | None) -> None:
        """Write the files that the worker reads. `limit` is the most seconds of training."""
        for name, array in self.arrays.items():
            array.tofile(folder / name)
        settings = {
            **self.settings,
            "arrays": {name: (array.dtype.name, array.shape) for name, array in self.arrays.items()},
            "gpu": run.device != "cpu",
            "batch_size": run.batch_size,
            "precision": run.precision,
            "loss_scale": _loss_scale(run),
            "limit": limit,
        }
        (folder / "job.json").write_bytes(msgspec.json.encode(settings))


def _loss_scale(run: BenchRun) -> int:
    if run.precision != "fp16":
        return 1
    return _STYLE_SCALE if run.workload == "style" else _FP16_SCALE


def mnist_job(run: BenchRun, data: MnistData, epochs: int, recipe: MnistRecipe) -> TrainingJob:
    trainer = TRAINERS[run.framework]
    count = recipe.trained_on(len(data.train_labels))
    arrays = {
        "train_images": data.train_images[-count:],
        "train_labels": data.train_labels[-count:].astype("int64"),
        "test_images": data.test_images,
        "test_labels": data.test_labels.astype("int64"),
        **first_weights(recipe, trainer.channels_first),
    }
    settings = {
        "worker": trainer.script,
        "layers": _layers(recipe),
        "optimiser": recipe.optimiser,
        "shift": recipe.shift,
        "rounds": [count] * epochs,
    }
    return TrainingJob(settings, arrays)


def _layers(recipe: MnistRecipe) -> list[dict[str, Any]]:
    """Return the layers, each with whether a ReLU follows.

    A ReLU before a pool moves behind it, which gives the same result from a quarter of the work.
    """
    layers = [{**msgspec.to_builtins(layer), "relu": bool(layer.units)} for layer in recipe.layers]
    for layer, following in zip(layers, [*layers[1:], None], strict=True):
        if following and following["kind"] == "pool":
            following["relu"] = layer["relu"]
        if not following or following["kind"] == "pool":
            layer["relu"] = False
    return layers


def style_job(content: Any, style: Any, weights: Weights, steps: int) -> TrainingJob:
    settings = {
        "worker": "style",
        "backbone": weights.backbone,
        "prefixes": BACKBONES[weights.backbone].prefixes,
        "checkpoint": weights.checkpoint and str(weights.checkpoint),
        "rounds": [min(_STYLE_ROUND, steps - done) for done in range(0, steps, _STYLE_ROUND)],
        **msgspec.to_builtins(STYLE),
    }
    return TrainingJob(settings, {"content": numpy.asarray(content), "style": numpy.asarray(style), **weights.arrays})
