"""The results of the `aws` commands, for the terminal."""

from ongpu.catalog.instances import family
from ongpu.model.aws import (
    AwsDownResult,
    AwsListResult,
    AwsRunPlan,
    AwsRunResult,
    AwsRunSummary,
    PickResult,
    PickRow,
    QuotaResult,
    dollars,
    quota_title,
)
from ongpu.model.words import listed, size
from ongpu.render.layout import between_context_and_findings, without_empty_columns
from ongpu.render.text import command_line, plain, report_text, table

_WITHHELD_SHOWN = 20  # --json has them all
_WITHIN_QUOTA = {True: "enough", False: "too low", None: ""}
_WOULD_LAUNCH = {True: "would launch", False: "would not launch", None: "not offered"}


def pick_text(report: PickResult, rows: list[PickRow], every_size: bool, named_type: bool) -> str:
    shown = rows if every_size or named_type else _cheapest_of_each_kind(rows)
    fitting = _pick_table(shown) if shown else ""
    if hidden := len(rows) - len(shown):
        fitting += f"\n--all adds {hidden} more, with the same cards at a higher price."
    return between_context_and_findings(report, fitting, "" if named_type else _why_not(report))


def _cheapest_of_each_kind(rows: list[PickRow]) -> list[PickRow]:
    cheapest: dict[tuple[str, int, int], PickRow] = {}
    for row in rows:
        instance = row.instance
        cheapest.setdefault((family(instance.type), instance.gpus, instance.gpu_memory_mib), row)
    return list(cheapest.values())


def _pick_table(rows: list[PickRow]) -> str:
    cells = [["Type", "Region", "$ an hour", "GPU", "vCPUs", "RAM", "Quota", "Build", "Notes"]]
    for row in rows:
        instance = row.instance
        mark = "~" if row.dated_price else ""
        count = "part of" if row.fraction else f"{instance.gpus} ×"
        cells.append(
            [
                instance.type,
                instance.region or "",
                f"{mark}{instance.usd_per_hour:.3f}" if instance.usd_per_hour else "unknown",
                f"{count} {instance.gpu}, {size(instance.gpu_memory_mib)}",
                str(instance.vcpus),
                size(instance.memory_mib),
                _WITHIN_QUOTA[instance.within_quota],
                row.builds,
                ", ".join(instance.notes),
            ]
        )
    return table(without_empty_columns(cells))


def _why_not(report: PickResult) -> str:
    """Return one line for each reason. A family stands for its sizes when the reason holds for them all."""
    nothing_judged = not report.instances and all(other.unknown for other in report.others)
    if not report.others or nothing_judged:
        return ""
    reasons_by_family = {family(instance.type): {""} for instance in report.instances}
    for other in report.others:
        reasons_by_family.setdefault(family(other.type), set()).add(other.why)
    names_by_reason: dict[str, list[str]] = {}
    for other in report.others:
        whole_family = len(reasons_by_family[family(other.type)]) == 1
        names_by_reason.setdefault(other.why, []).append(family(other.type) if whole_family else other.type)
    lines = [plain(f"  {listed(names, 4)}: {why}") for why, names in names_by_reason.items()]
    return "\n".join(["Not these", *lines])


def quota_text(report: QuotaResult, instance: str | None) -> str:
    if not report.quotas:
        return report_text(report)
    cells = [["Region", "Quota", "vCPUs", "In use", "Pending", instance or ""]]
    for quota in report.quotas:
        figures = [str(quota.vcpus), str(quota.used), str(quota.pending or "")]
        launches = _WOULD_LAUNCH[quota.would_launch] if instance else ""
        cells.append([quota.region, quota_title(quota.families, quota.spot), *figures, launches])
    return between_context_and_findings(report, table(cells))


def quote_text(report: AwsRunResult) -> str:
    """Return the report of a run that has not been launched, with its plan if it got that far."""
    if not report.plan:
        return report_text(report)
    return f"{report_text(report)}\n\n{_plan_text(report.plan)}"


def _plan_text(plan: AwsRunPlan) -> str:
    lines = ["Plan", *(f"  {number}. {step}" for number, step in enumerate(plan.steps, 1))]
    withheld = [f"  {name}: {why}" for name, why in plan.withheld.items()]
    if withheld:
        lines += ["Not copied", *withheld[:_WITHHELD_SHOWN]]
    if len(withheld) > _WITHHELD_SHOWN:
        lines.append(f"  and {len(withheld) - _WITHHELD_SHOWN} more")
    return "\n".join(map(plain, lines))


def list_text(report: AwsListResult) -> str:
    if not report.reached_account:
        return report_text(report)
    if not report.aws_runs:
        return between_context_and_findings(report, "ongpu has nothing there.")
    hint = "`ongpu aws attach ID` fetches a run's results, and `ongpu aws down ID` removes it."
    return between_context_and_findings(report, _runs_table(report.aws_runs), hint)


def down_text(report: AwsDownResult, dry_run: bool) -> str:
    if report.reached_account and (dry_run or not report.aws_runs):
        return f"{report_text(report)}\n\n{removal_plan(report.aws_runs)}"
    return report_text(report)


def removal_plan(runs: list[AwsRunSummary]) -> str:
    if not runs:
        return "Nothing to remove."
    steps = [plain(f"  {run.id}: {', '.join(run.resources) or 'only its record here'}") for run in runs]
    if any(run.results == "not fetched" for run in runs):
        steps.append("`ongpu aws attach ID` fetches the results first, even from an instance that cannot start again.")
    return "\n".join([_runs_table(runs), "", "To remove", *steps])


def _runs_table(runs: list[AwsRunSummary]) -> str:
    cells = [["Run", "Region", "Type", "State", "$ an hour", "So far", "Results", "Command", "Owner"]]
    for run in runs:
        cost = dollars(run.usd_so_far)
        cells.append(
            [
                run.id,
                run.region,
                run.type or "",
                run.state,
                dollars(run.usd_per_hour, 3) if run.state in ("pending", "running") else "",
                f"at most {cost}" if run.at_most else cost,
                run.results,
                command_line(run.command or [])[:40],
                "you" if run.mine else (run.owner or "unknown").rpartition(":")[2],
            ]
        )
    return table(cells)
