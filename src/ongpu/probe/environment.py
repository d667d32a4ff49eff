"""Everything about one Python environment, without importing any of its packages."""

from pathlib import Path

from msgspec.structs import replace

from ongpu.model.errors import InputError
from ongpu.model.paths import dirname, is_python
from ongpu.model.snapshot import Environment
from ongpu.probe.interpreter import UnansweredError, probe_interpreter
from ongpu.probe.prefixes import prefix_of
from ongpu.probe.running_kernels import other_kernel_python
from ongpu.probe.unfinished import unfinished_commands, unstarted_python
from ongpu.targets import Target, this_machine


def probe_environment(
    python: str | Path | None, target: Target | None = None, script_folder: Path | None = None
) -> Environment:
    target = target or this_machine()
    with target.bounded(), target.noting() as met:
        try:
            interpreter = probe_interpreter(python, target, meanwhile=_import_examination)
        except UnansweredError as error:
            prefix = error.python  # it may be the environment's folder, or a bare name
            if is_python(error.python) and dirname(error.python):
                prefix = str(prefix_of(Path(error.python)))
            return Environment(
                error.python, "", prefix, chosen=error.chosen, unknown=[str(error)], system=target.info().name
            )
        except InputError as error:  # a change that stopped halfway can keep Python from starting
            path, folder, chosen = unstarted_python(python, target)
            if not (unfinished := unfinished_commands(target, folder)):
                raise
            found = Environment(str(path), "", str(folder), chosen=chosen, unknown=[str(error)], unfinished=unfinished)
            return replace(found, system=target.info().name)
        from ongpu.probe.examination import examine

        environment = examine(interpreter, met, script_folder)
        return replace(environment, kernel_python=other_kernel_python(interpreter)) if python is None else environment


def _import_examination() -> None:
    """Import what examines an environment. That takes longer than its interpreter needs to start and answer."""
    import ongpu.probe.examination  # noqa: F401
