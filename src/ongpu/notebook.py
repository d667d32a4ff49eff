"""What IPython needs of ongpu: reports that show themselves, and `%load_ext ongpu`."""

from contextlib import suppress
from typing import Any

from ongpu.model.diagnosis import Diagnosis
from ongpu.model.explanation import Explanation
from ongpu.model.findings import Report, masked_report
from ongpu.render.cell import cell_output


def _repr_mimebundle_(report: Report, **_: object) -> dict[str, str]:
    return cell_output(report)


def _repr_html_(report: Report) -> str:
    return cell_output(report)["text/html"]


class ShownDiagnosis(Diagnosis, frozen=True, kw_only=True):
    _repr_mimebundle_, _repr_html_ = _repr_mimebundle_, _repr_html_


class ShownExplanation(Explanation, frozen=True, kw_only=True):
    _repr_mimebundle_, _repr_html_ = _repr_mimebundle_, _repr_html_


def explain_cell(result: Any) -> None:
    """Show the cause under a cell's traceback. IPython calls this after each cell, with its ExecutionResult."""
    error = result and result.error_in_exec
    if error is None:
        return
    from IPython.display import display

    from ongpu.workflows.notebook import explain_exception

    with suppress(Exception):  # a second traceback would bury the user's own
        if explanation := explain_exception(error):
            display(cell_output(masked_report(Report(explanation.findings))), raw=True)
