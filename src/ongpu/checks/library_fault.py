"""A finding about a build's libraries, before it is known whether the whole build suffers or only a part."""

from typing import NamedTuple

from ongpu.model.codes import Code
from ongpu.model.findings import Finding, Remedy, Severity
from ongpu.model.snapshot import Build


class LibraryFault(NamedTuple):
    code: Code
    outcome: str  # for the whole build, as in "X cannot load"
    reason: str
    evidence: list[str]
    remedy: Remedy
    severity: Severity = "error"

    def of_whole(self, build: Build) -> Finding:
        summary = f"{self.outcome}: {self.reason}" if self.reason else self.outcome
        return Finding(self.code, self.severity, summary, self.evidence, self.remedy, build.name)

    def of_part(self, build: Build) -> Finding:
        # Such as FFmpeg for a video reader that only came along with something else.
        severity: Severity = "note" if self.code == "system-library-missing" else "warning"
        return self._replace(outcome=f"Part of {build.label} will not load", severity=severity).of_whole(build)
