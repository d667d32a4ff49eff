"""What ongpu remembers of a run until it is removed: a private folder with its record and its ssh key."""

import os
import re
import secrets
import shutil
from pathlib import Path

import msgspec

from ongpu import files
from ongpu.files import names
from ongpu.model.errors import InputError

VERSION = 1
ID = re.compile(r"[0-9a-f]{8}")


class MachineImage(msgspec.Struct, frozen=True):
    id: str
    name: str
    user: str
    root_device: str
    snapshot: str
    disks: dict[str, int]  # GiB for each device


class InstanceConfig(msgspec.Struct, frozen=True):
    """The machine that the user agreed to. A retry must send exactly this again."""

    region: str
    instance_type: str
    spot: bool
    image: MachineImage
    vpc: str
    subnets: list[str]  # in the order to try them
    public: bool  # False: the subnet decides whether it gets a public address
    max_hours: float
    idle_minutes: float
    usd_per_hour: float | None
    most_usd_per_hour: float | None
    disk_usd_per_month: float

    @property
    def max_usd(self) -> float | None:
        """Return the most that its compute can cost before it stops itself."""
        if self.most_usd_per_hour is None:
            return None
        return round(self.most_usd_per_hour * self.max_hours, 4)

    @property
    def or_when_idle(self) -> str:
        """Return the end of a sentence that says after how many hours it stops itself."""
        return f", or {self.idle_minutes:g} minutes with an idle GPU" if self.idle_minutes else ""


class JobSpec(msgspec.Struct, frozen=True):
    project: str
    specs: list[str]
    requirements: list[str]  # files, from the project's top
    command: list[str]
    bench: list[str] | None  # its arguments
    python_version: str | None
    verify: bool
    require_gpu: bool
    grace: float
    fetch: list[str]


class Ec2Run(msgspec.Struct):
    """Users store these. A new field needs a default; any other change needs a new VERSION."""

    version: int
    id: str
    account: str
    profile: str | None
    config: InstanceConfig = msgspec.field(name="order")
    job: JobSpec
    asked: dict[str, str | float | bool | None]  # the options that led to the config
    out: str = ""
    keep: bool = False
    allow: list[str] = []  # empty: wherever the user is at the time
    digest: str = ""  # of the files that were copied
    tried: int = 0  # the subnet of the last attempt to launch
    instance_id: str | None = None
    original_id: str | None = None  # the instance that ran the job, once `instance_id` is one with a copy of its disk
    started: bool = False  # from here on there may be results to lose
    fetched: bool = False

    @property
    def name(self) -> str:
        return name_of(self.id)

    @property
    def folder(self) -> Path:
        return home() / self.id

    @property
    def results(self) -> Path:
        return Path(self.out, self.id)

    def save(self) -> None:
        home().mkdir(parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        files.replace(self.folder / "run.json", msgspec.json.format(msgspec.json.encode(self)))
        (self.folder / "run.json").chmod(0o600)  # it keeps the job's command whole, secrets and all

    def command(self, verb: str) -> list[str]:
        return ["ongpu", "aws", verb, self.id]


def new_id() -> str:
    return secrets.token_hex(4)


def parse_id(text: str) -> str:
    """Return a run's ID, from the ID or from the name of its instance."""
    run_id = text.removeprefix("ongpu-")
    if not ID.fullmatch(run_id):
        raise InputError(f"`{text}` is not the ID of a run", "`ongpu aws list` shows them.")
    return run_id


def name_of(run_id: str) -> str:
    """Return the name of a run's instance, key pair and security group."""
    return f"ongpu-{run_id}"


def home() -> Path:
    """Return the folder of all runs, which is the same on every system."""
    # Not from platformdirs: it ignores a relative XDG_STATE_HOME, and would lose the key of a run that is kept there.
    try:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    except RuntimeError:
        raise InputError("this user has no home folder to keep runs in", "Set HOME or XDG_STATE_HOME.") from None
    return state.absolute() / "ongpu/aws"


def load(run_id: str) -> Ec2Run | None:
    path = home() / run_id / "run.json"
    hint = f"`ongpu aws down {run_id}` removes the run without it."
    try:
        document = msgspec.json.decode(path.read_bytes(), type=dict)
        if isinstance(version := document.get("version"), int) and version > VERSION:
            message = f"`{path}` is a version {version} record, and this ongpu reads up to version {VERSION}"
            raise InputError(message, "Upgrade ongpu.")
        return msgspec.convert(document, Ec2Run)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.MsgspecError) as error:
        raise InputError(f"`{path}` cannot be read: {error}", hint) from None


def load_all() -> tuple[list[Ec2Run], list[str]]:
    """Return the records, and what is wrong with any others. One bad file must not hide a bill."""
    records: list[Ec2Run] = []
    faults = []
    for run_id in filter(ID.fullmatch, names(home())):
        try:
            if record := load(run_id):
                records.append(record)
        except InputError as error:
            faults.append(str(error))
    return records, faults


def forget(run_id: str) -> None:
    shutil.rmtree(home() / run_id, ignore_errors=True)
