"""Get machine-learning software onto an NVIDIA GPU, and prove it.

The names in `__all__` are the public API. Every submodule is private.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Sequence
    from os import PathLike

    from ongpu.model.diagnosis import Diagnosis
    from ongpu.model.explanation import Explanation

__all__ = ["diagnose", "explain", "require_gpu"]


def diagnose(
    python: str | PathLike[str] | None = None,
    framework: str | None = None,
    *,
    gpus: Sequence[str] = (),
    driver: str | None = None,
    image: str | PathLike[str] | None = None,
    lock: str | PathLike[str] | None = None,
    extras: Sequence[str] = (),
    python_version: str | None = None,
) -> Diagnosis:
    """Return what `ongpu doctor` finds, for this interpreter unless `python` names another, or for an image or a lock.

    The arguments are the command's options; `extras` is `--with`. The report has `verdict`, `findings` and
    `to_dict()`. Raises ValueError when `python`, `image` or `lock` cannot be read as what it should be.
    """
    from pathlib import Path

    from ongpu.model.findings import extended, masked_report
    from ongpu.notebook import ShownDiagnosis
    from ongpu.workflows.doctor import DoctorOptions, doctor

    cards = (gpus,) if isinstance(gpus, str) else tuple(gpus)
    options = DoctorOptions(str(Path(python or sys.executable)), framework, cards, driver, False, Path(sys.path[0]))
    if image is not None:
        from ongpu.workflows.doctor_image import doctor_image

        if lock is not None:
            raise ValueError("`image` and `lock` cannot be used together")
        inside = options._replace(python=str(python) if python else None)
        diagnosis = doctor_image(str(image), inside).diagnosis
    elif lock is not None:
        from ongpu.workflows.doctor_lock import doctor_lock

        if python is not None:
            raise ValueError("`python` and `lock` cannot be used together")
        names = (extras,) if isinstance(extras, str) else tuple(extras)
        diagnosis = doctor_lock(options, Path(lock), names, python_version).diagnosis
    elif not python and "ipykernel" in sys.modules:
        from ongpu.workflows.notebook import for_this_kernel

        diagnosis = for_this_kernel(doctor(options))
    else:
        diagnosis = doctor(options).diagnosis
    return masked_report(extended(diagnosis, ShownDiagnosis))


def explain(text: str) -> Explanation:
    """Return what `ongpu explain` finds in a log or a traceback. Raises ValueError when the text is empty."""
    from ongpu.model.findings import extended, masked_report
    from ongpu.notebook import ShownExplanation
    from ongpu.workflows.explain import explain_text

    return masked_report(extended(explain_text(text), ShownExplanation))


def require_gpu(framework: str | None = None) -> Diagnosis:
    """Raise RuntimeError, with the cause and its remedy, if this interpreter will not use the GPU.

    When a deciding fact cannot be read, it warns and lets the program go on.
    """
    import warnings

    from click import unstyle

    from ongpu.render.text import finding_text

    report = diagnose(framework=framework)
    if report.errors:
        raise RuntimeError("the GPU will not be used\n" + unstyle("\n".join(map(finding_text, report.errors))))
    if report.unknown:
        warnings.warn(f"cannot tell whether the GPU will be used: {report.unknown[0]}", stacklevel=2)
    for finding in report.findings:
        if finding.code == "restart-needed":
            warnings.warn(f"{finding.summary}. {finding.remedy.text}", stacklevel=2)
    return report


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext ongpu`: from now on, explain each CUDA exception under its traceback."""
    from ongpu.notebook import explain_cell

    shell.events.register("post_run_cell", explain_cell)


def unload_ipython_extension(shell: Any) -> None:
    from ongpu.notebook import explain_cell

    shell.events.unregister("post_run_cell", explain_cell)
