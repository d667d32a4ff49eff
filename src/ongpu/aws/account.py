"""The one boundary around boto3. A call is named as its IAM action is, and fails with an AwsError."""

import copy
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from ongpu import extras
from ongpu.aws.errors import CAPACITY, AwsError, CloudError
from ongpu.catalog.instances import PRICED_REGION
from ongpu.model.aws import REGION
from ongpu.model.errors import InputError
from ongpu.probe.host import probe_host

T = TypeVar("T")
Json = dict[str, Any]
_CLIENT_NAMES = {"servicequotas": "service-quotas"}
# The standard mode backs off when throttled.
_PATIENT = {"connect_timeout": 10, "read_timeout": 60, "retries": {"mode": "standard", "total_max_attempts": 6}}
_HASTY = {"connect_timeout": 3, "read_timeout": 5, "retries": {"mode": "standard", "total_max_attempts": 1}}
_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)  # fmt: skip


def configured() -> bool:
    """Return whether boto3 has anywhere to find credentials. Asking it would make an offline answer slow."""
    files = (
        os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"),
    )
    return (
        any(map(os.environ.get, _CREDENTIAL_VARIABLES))
        or any(os.path.isfile(os.path.expanduser(file)) for file in files)
        or (os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "true" and probe_host().ec2)
    )


class Account:
    """An account in one region, reached with the user's ordinary credentials."""

    def __init__(self, profile: str | None, region: str | None) -> None:
        extras.require("aws", "talking to AWS")
        import boto3
        from botocore.exceptions import BotoCoreError

        try:
            self._session = boto3.Session(profile_name=profile)
            self.region: str = region or os.environ.get("AWS_REGION") or self._session.region_name or PRICED_REGION
        except BotoCoreError as error:
            raise InputError(f"AWS's configuration cannot be used: {error}", "See ~/.aws/config.") from None
        if not REGION.fullmatch(self.region):
            raise InputError(f"`{self.region}` is not the name of a region", "Give it as `--region us-east-1`.")
        self.profile = profile or os.environ.get("AWS_PROFILE")
        self._clients: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()  # a client may be shared between threads, but a session may not
        self.owner: str = self.call("sts:GetCallerIdentity")["Arn"]

    @property
    def number(self) -> str:
        return self.owner.split(":")[4]

    def at(self, region: str) -> "Account":
        """Return the same account in another region."""
        other = copy.copy(self)
        other.region = region
        return other

    def command(self, *words: str) -> list[str]:
        """Return a command of AWS's own command line, for this account and region."""
        return ["aws", *words, "--region", self.region, *(["--profile", self.profile] if self.profile else [])]

    def call(self, action: str, **parameters: Any) -> Json:
        with self._method(action) as (client, name):
            answer: Json = getattr(client, name)(**parameters)
            return answer

    def items(self, action: str, key: str, **parameters: Any) -> list[Any]:
        """Return the list under `key`, from every page."""
        with self._method(action) as (client, name):
            if client.can_paginate(name):
                return [item for page in client.get_paginator(name).paginate(**parameters) for item in page[key]]
            return list(getattr(client, name)(**parameters)[key])

    def regions(self) -> list[str]:
        """Return the regions that are enabled for the account."""
        return sorted(row["RegionName"] for row in self.items("ec2:DescribeRegions", "Regions"))

    def survey(self, regions: Sequence[str], ask: Callable[["Account"], T]) -> tuple[list[T], list[CloudError]]:
        """Return the answers of several regions, asked side by side, and the failures.

        Organisations often forbid some regions, so a failure is raised only if all fail.
        """
        with ThreadPoolExecutor(8) as pool:
            futures = [pool.submit(ask, self.at(region)) for region in regions]
        answers, failures = [], []
        for future in futures:
            try:
                answers.append(future.result())
            except CloudError as failure:
                failures.append(failure)
        if failures and not answers:
            raise failures[0]
        return answers, failures

    def _raise_if_no_capacity(self, response: tuple[Any, Json] | None, operation: Any, **_: Any) -> None:
        """EC2 sends "no capacity" as a server's fault, which boto3 would retry. Another zone or type is quicker."""
        said = response[1].get("Error", {}) if response else {}
        if said.get("Code") in CAPACITY:
            raise AwsError(f"ec2:{operation.name}", self.region, said["Code"], said.get("Message") or "")

    @contextmanager
    def _method(self, action: str) -> Iterator[tuple[Any, str]]:
        from botocore import xform_name
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.parsers import ResponseParserError

        service, _, operation = action.partition(":")
        key = (service, self.region)
        try:
            with self._lock:
                if key not in self._clients:
                    # STS is asked first, so that being offline shows at once.
                    config = Config(**copy.deepcopy(_HASTY if service == "sts" else _PATIENT))
                    name = _CLIENT_NAMES.get(service, service)
                    self._clients[key] = self._session.client(name, self.region, config=config)
                    for event in ("needs-retry.ec2.RunInstances", "needs-retry.ec2.StartInstances"):
                        self._clients[key].meta.events.register(event, self._raise_if_no_capacity)
            yield self._clients[key], xform_name(operation)
        except ClientError as error:
            said = error.response.get("Error", {})
            raise AwsError(action, self.region, said.get("Code") or "", said.get("Message") or "") from None
        except (BotoCoreError, ResponseParserError) as error:
            raise AwsError(action, self.region, type(error).__name__, str(error)) from None
        except RuntimeError as error:  # what botocore raises when refreshed credentials are still stale
            if "expired" not in str(error):
                raise
            raise AwsError(action, self.region, "ExpiredToken", str(error)) from None


def account_if_any(profile: str | None, region: str | None) -> tuple[Account | None, str]:
    """Return the account, or None and the reason, for the commands that can do without one."""
    if not profile and not configured():
        return None, "No AWS credentials were found"
    if not extras.installed("aws"):
        return None, "ongpu's `aws` extra is not installed"
    try:
        return Account(profile, region), ""
    except AwsError as error:
        return None, str(error)


def filters(named: dict[str, list[str]]) -> list[Json]:
    return [{"Name": name, "Values": values} for name, values in named.items()]


def instances(account: Account, named: dict[str, list[str]]) -> list[Json]:
    reservations = account.items("ec2:DescribeInstances", "Reservations", Filters=filters(named))
    return [instance for reservation in reservations for instance in reservation["Instances"]]
