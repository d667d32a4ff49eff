"""Whether an fp32 run may compute in TF32, which keeps ten bits of each factor and can be several times faster."""

from collections.abc import Mapping

from ongpu.bench.recipes import RECIPES
from ongpu.bench.trainers import TRAINERS
from ongpu.catalog import cards
from ongpu.model.bench import BenchRun
from ongpu.model.versions import older

_FIRST_CAPABILITY = "8.0"


def allows_tf32(run: BenchRun, capability: str | None, variables: Mapping[str, str]) -> bool | None:
    """Return whether the framework lets this run use TF32 under these variables, or None if that is not known."""
    if run.device == "cpu" or run.precision != "fp32" or older(capability, _FIRST_CAPABILITY):
        return False
    if variables.get("NVIDIA_TF32_OVERRIDE") == "0":  # cuBLAS and cuDNN obey it, whatever they are asked
        return False
    trainer, recipe = TRAINERS.get(run.framework), RECIPES.get(run.workload)
    if not (capability and run.framework_version and trainer and trainer.allows_tf32):
        return None
    has_convolutions = not recipe or any(layer.kind == "conv" for layer in recipe.layers)
    return trainer.allows_tf32(run.framework_version, has_convolutions, variables)


def stored_tf32(run: BenchRun) -> bool | None:
    """Return what a stored run says of TF32. One that does not say is taken to have had its framework's default."""
    if run.tf32 is not None:
        return run.tf32
    model = cards.by_name(run.device_name)
    return allows_tf32(run, model.capability if model else None, {})
