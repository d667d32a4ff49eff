"""What a benchmark is asked, and what it measured. Users store the latter: a new field needs a default.

None is unknown, never 0.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from ongpu.model.findings import Report
from ongpu.model.fleet import FleetResult

VERSION = 1
WORKLOADS = ("mlp", "cnn", "lenet", "style")
STYLE_STEPS = 1000
Precision = Literal["fp32", "bf16", "fp16"]
Count = Annotated[int, Meta(ge=0, le=2**50)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Positive = Annotated[float, Meta(ge=1e-9, le=1e15)]
Share = Annotated[float, Meta(ge=0, le=1)]


class BenchOptions(NamedTuple):
    """Named as the command's options are."""

    workloads: tuple[str, ...]
    python: str | None
    framework: str | None
    device: str  # all, cpu, gpu or a card's number
    quick: bool
    data: Path | None
    epochs: int | None
    batch_size: int | None
    precision: Precision | Literal["mixed"]
    content: Path | None
    style: Path | None
    backbone: str | None
    weights: Path | None
    size: int | None
    steps: int | None
    out: Path | None
    label: str | None
    timeout: float
    every_card: bool = False  # also when quick, as a host is asked


class Pace(NamedTuple):
    """How far a run has got, with its unfinished epoch."""

    done: int
    total: int
    seconds: float
    unit: str


class Epoch(Struct, frozen=True):
    """For `style`, a stretch of steps, and a sample is one step."""

    samples: Count
    seconds: Amount
    loss: float | None = None  # the mean over its samples, without the penalty; None when not finite
    test_accuracy: Share | None = None


class BenchRun(Struct, kw_only=True):
    workload: str
    framework: str
    framework_version: str = ""
    device: str  # cpu, or gpu:N
    device_name: str = ""
    precision: Precision = "fp32"
    tf32: bool | None = None  # whether the framework let the card compute fp32 work in TF32
    batch_size: Count = 1
    # What the whole run is, of which a quick or an interrupted one does a part.
    planned_epochs: Count = 1
    planned_samples: Count = 0
    data: str = "mnist"  # anything else names another set, or a backbone and a size
    parameters: Count | None = None
    warmup_seconds: Amount | None = None  # building, copying to the device and compiling
    seconds: Amount = 0  # of training alone: no warm-up, no testing
    samples_per_s: Positive | None = None
    samples_per_s_spread: tuple[Amount, Amount] | None = None  # the 10th and 90th percentile of its stretches
    ms_per_batch: Amount | None = None
    test_accuracy: Share | None = None
    target_accuracy: Share | None = None
    seconds_to_target: Amount | None = None
    projected_seconds: Positive | None = None  # for the whole run, when this was less or more than that
    speedup: Positive | None = None  # over the CPU
    peak_host_mib: Count | None = None
    peak_gpu_mib: Count | None = None  # by the driver's count, or failing that the framework's
    gpu_memory: list[tuple[Amount, Count]] = []  # seconds since the start, and MiB
    epochs: list[Epoch] = []
    finished: bool = False

    @property
    def samples(self) -> int:
        return sum(epoch.samples for epoch in self.epochs)

    @property
    def step(self) -> int:
        """Return how many epochs are finished, or for `style` how many steps."""
        return self.samples if self.workload == "style" else len(self.epochs)

    @property
    def whole_seconds(self) -> float:
        return self.projected_seconds or self.seconds

    @property
    def epochs_in_words(self) -> str:
        return "1 epoch" if self.planned_epochs == 1 else f"{self.planned_epochs} epochs"

    @property
    def unit(self) -> str:
        return "steps" if self.workload == "style" else "samples"

    @property
    def device_title(self) -> str:
        return self.device.replace(":", " ").upper()

    @property
    def where(self) -> str:
        """Return the device with its name, as in "GPU 0 (Tesla T4)"."""
        return f"{self.device_title} ({self.device_name})" if self.device_name else self.device_title


class BenchMachine(Struct, frozen=True, kw_only=True):
    label: str | None = None
    instance_type: str | None = None
    system: str = ""
    cpu: str = ""
    cores: Count | None = None  # that the benchmark was allowed
    memory_mib: Count | None = None
    driver: str | None = None
    python: str = ""


class BenchRecord(Struct, kw_only=True):
    """Stored as `record`, beside `runs`."""

    version: int
    ongpu: str = ""
    started: str = ""
    machine: BenchMachine = BenchMachine()
    quick: bool = False
    finished: bool = False


class StoredBenchmark(Struct):
    """The keys of a benchmark's document that `compare` reads."""

    record: BenchRecord
    runs: list[BenchRun]


class BenchResult(Report, frozen=True, kw_only=True):
    runs: list[BenchRun]
    record: BenchRecord

    @classmethod
    def of(cls, report: Report) -> "BenchResult":
        """Return a host's report as a benchmark. Raises msgspec.ValidationError if it is none."""
        stored = report.read_keys(StoredBenchmark)
        return cls(
            report.findings, report.unknown, report.context, report.passed, runs=stored.runs, record=stored.record
        )


class FleetBenchResult(FleetResult, frozen=True, kw_only=True):
    runs: list[tuple[str, BenchRun]]  # each with its host

    @property
    def own_keys(self) -> dict[str, Any]:
        runs = [{"host": host, **msgspec.to_builtins(run)} for host, run in self.runs]
        return super().own_keys | {"runs": runs}


class ComparisonRow(Struct, frozen=True, kw_only=True):
    """One run as `compare` shows it."""

    machine: str
    workload: str
    framework: str
    framework_version: str
    device: str
    device_name: str
    whole_seconds: float
    samples_per_s: float | None
    test_accuracy: float | None
    speedup_over_slowest: float | None  # of the runs that did the same work
    usd_per_hour: float | None
    usd: float | None
    projected: bool
    published: bool
    comparable: bool
    differences: list[str]  # from the settings of the others
    record: str | None
    tf32: bool | None


class CompareResult(Report, frozen=True, kw_only=True):
    rows: list[ComparisonRow]
