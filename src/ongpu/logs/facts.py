"""What a log says of its machine and its packages, gathered from the hits."""

import re

from ongpu.catalog import cards, cuda
from ongpu.catalog.libraries import suffix
from ongpu.frameworks import FRAMEWORKS
from ongpu.logs.catalogue import signatures
from ongpu.logs.listing import listed_packages
from ongpu.logs.scan import Hit
from ongpu.model.fit import Needs, Offer
from ongpu.model.snapshot import Snapshot
from ongpu.model.versions import numbers, short

# The framework whose versions have labels such as +cu124. The CUDA release and the kernels in a log are its build's.
LABELLED, _OWN_INDEX = next((one, index) for one in FRAMEWORKS.values() if (index := one.packaging.own_index))
WITHOUT_CUDA = f"{LABELLED.name}_without_cuda"  # a fact
# A signature's other values, such as {found}, mean something only in its own line.
_SHARED = ("capability", "cuda", "numpy", "framework")
# A measure of training, as in "Validation error: 7.3%" or "mean_squared_error: 0.01". Error codes are whole numbers.
_METRIC = re.compile(
    r"(?<![a-z])error: (?:\d+(?:\.\d+)? ?%|\d+\.\d+(?:e[-+]?\d+)?(?=$|[,;)]| [-|]| \w+[:=]))", re.IGNORECASE
)


class LogFacts:
    def __init__(self, hits: list[Hit]) -> None:
        hits = [hit for hit in hits if not _is_metric(hit)]
        self.values: dict[str, str] = {}
        self.shown: dict[str, Hit] = {}  # the line that gave each value or flag
        self.hits = hits
        self.machine: Snapshot | None = None  # the one that wrote the log, where that is known
        for hit in hits:
            values = complete(hit.values)
            if hit.name in signatures():
                values = {name: value for name, value in values.items() if name in _SHARED}
            elif hit.name == "card":
                model = cards.by_name(hit.matched)
                values = {"card": " ".join(hit.matched.split()), "named_capability": model.capability} if model else {}
            else:
                self.shown.setdefault(hit.name, hit)
            for name, value in values.items():
                if name not in self.values and value != "0.0":  # which some programs print for unknown
                    self.values[name], self.shown[name] = value, hit
        self.packages: dict[str, str] = {}  # the version of each distribution
        for name, (version, hit) in listed_packages(hits).items():
            self.packages[name] = version
            key = name.removesuffix("-gpu")
            self.values[key], self.shown[key] = version, hit
        if "named_capability" in self.values:
            self.values.setdefault("capability", self.values["named_capability"])
        if label := re.search(r"\+cu(\d\d?)(\d)$", self.values.get(LABELLED.name, "")):
            self.values.setdefault("cuda", f"{label[1]}.{label[2]}")
            self.shown.setdefault("cuda", self.shown[LABELLED.name])

    def __contains__(self, name: str) -> bool:
        return name in self.shown or name in self.values

    def get(self, name: str) -> str | None:
        return self.values.get(name)

    def add_machine(self, snapshot: Snapshot) -> None:
        """Add what the log leaves out, from the machine that wrote it."""
        self.machine = snapshot
        card = next(iter(snapshot.driver.cards), None)
        runtimes = [copy for copy in snapshot.environment.copies if copy.name.startswith("libcudart.so.")]
        compilers = [tool.path for tool in snapshot.environment.tools if tool.name == "nvcc"]
        machine = {
            "nvcc_folder": compilers[0].rpartition("/")[0] if compilers else None,
            "card": card and card.name,
            "capability": card and card.capability,
            "driver": snapshot.driver.version,
            "ceiling": snapshot.driver.cuda,
            "toolkit": short(runtimes[0].version or suffix(runtimes[0].name)) if runtimes else None,
        }
        self.values = {name: value for name, value in machine.items() if isinstance(value, str)} | self.values

    @property
    def working_gpu(self) -> Hit | None:
        """Return a line in which some framework shows that it uses the GPU."""
        return next((self.shown[flag] for name in FRAMEWORKS if (flag := f"{name}_works") in self.shown), None)

    @property
    def reaches_gpu(self) -> bool:
        """Return whether a framework or an application has found an NVIDIA GPU."""
        return bool(self.working_gpu) or "gpu_works" in self

    def card_with(self, capability: str | None) -> str | None:
        """Return the card that the log names, unless that is known to have another compute capability."""
        return self.get("card") if self.get("named_capability") in (None, capability) else None

    def lines_of(self, *names: str) -> list[Hit]:
        return [hit for hit in self.hits if hit.name in names]

    @property
    def offer(self) -> Offer:
        return cuda.offer(self.get("capability"), self.get("driver"), self.get("ceiling"))

    @property
    def needs(self) -> Needs:
        """Return the build, with its kernels where the log lists them or names an official wheel."""
        release, version = short(self.get("cuda") or "") or None, self.get(LABELLED.name) or ""
        listed = re.findall(r"(?:sm|compute)_\d+[af]?", (self.get("targets") or "").lower())
        listed += [f"sm_{hit.values['built_for'].replace('.', '')}" for hit in self.hits if hit.name == "built_for"]
        is_official = re.fullmatch(r"[\d.]+\+cu\d+", version) and "arm" not in self
        official = _OWN_INDEX.targets(version, release) if release and is_official else ()
        return cuda.needs(release, tuple(listed) or official)


def _is_metric(hit: Hit) -> bool:
    """Return whether what looked like an exception is a model's error rate, with no other error in its line."""
    if hit.name != "exception":
        return False
    rest, count = _METRIC.subn("", hit.text)
    return count > 0 and not re.search("error|exception", rest, re.IGNORECASE)


def complete(values: dict[str, str]) -> dict[str, str]:
    """Return the values with the usual forms added, for sm_86, `major: 8 minor: 6` or driver version 11040."""
    more = {}
    if "sm" in values:
        more["capability"] = f"{values['sm'][:-1]}.{values['sm'][-1]}"
    if "major" in values and len(values["major"] + values["minor"]) <= 3:
        more["capability"] = f"{values['major']}.{values['minor']}"
    if "api" in values:
        more["ceiling"] = f"{int(values['api']) // 1000}.{numbers(values['api'])[0] % 1000 // 10}"
    return values | more


def stated_in(hits: list[Hit]) -> dict[str, str]:
    """Return the values in these lines. The first line that gives one counts."""
    return {name: value for hit in reversed(hits) for name, value in complete(hit.values).items()}
