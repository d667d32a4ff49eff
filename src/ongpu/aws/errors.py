"""What goes wrong on the way to AWS, as findings that name the cause."""

from ongpu import extras
from ongpu.model.codes import Code
from ongpu.model.findings import Finding, Remedy

# From "Error codes for the Amazon EC2 API", and the errors common to AWS's other services.
QUOTA = {"VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "InstanceLimitExceeded"}
CAPACITY = {
    "InsufficientInstanceCapacity", "InsufficientCapacity", "InsufficientFreeAddressesInSubnet", "Unsupported",
    "SpotMaxPriceTooLow", "UnfulfillableCapacity",
}  # fmt: skip
_DENIED = {"UnauthorizedOperation", "AccessDenied", "AccessDeniedException", "DependencyAccessDeniedException"}
_THROTTLED = {"RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyRequestsException"}
# The names that end in Error are botocore's own exceptions.
_MISSING = {"NoCredentialsError", "PartialCredentialsError"}
_EXPIRED = {
    "ExpiredToken", "ExpiredTokenException", "RequestExpired", "TokenRetrievalError", "UnauthorizedSSOTokenError",
    "SSOTokenLoadError", "LoginRefreshRequired", "LoginTokenLoadError", "LoginInvalidCachedTokenError",
}  # fmt: skip
_INVALID = {
    "AuthFailure", "InvalidClientTokenId", "UnrecognizedClientException", "SignatureDoesNotMatch",
    "InvalidSignatureException", "CredentialRetrievalError", "LoginInsufficientPermissions",
}  # fmt: skip
_NEEDS_CRT = "MissingDependencyException"  # botocore signs with awscrt for `aws login`, and for SigV4a
_UNREACHABLE = {
    "EndpointConnectionError", "ConnectTimeoutError", "ReadTimeoutError", "ConnectionClosedError",
    "ProxyConnectionError", "SSLError", "ResponseParserError",
}  # fmt: skip


class CloudError(Exception):
    """A failure of AWS or of an instance. It ends a command with its finding, and exit code 1."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.summary)
        self.finding = finding


def cloud_error(code: Code, summary: str, advice: str, *evidence: str, command: list[str] | None = None) -> CloudError:
    return CloudError(Finding(code, "error", summary, list(evidence), Remedy(advice, [command] if command else [])))


class AwsError(CloudError):
    """A call that failed. `code` is AWS's own word for why."""

    def __init__(self, action: str, region: str, code: str, message: str) -> None:
        cause, summary, advice = _cause(action, region, code)
        super().__init__(Finding(cause, "error", summary, [f"AWS: {code}: {message[:300]}"], Remedy(advice)))
        self.code = code

    @property
    def is_denial(self) -> bool:
        """Return whether the identity's policy forbids the action."""
        return self.code in _DENIED

    @property
    def is_refusal(self) -> bool:
        """Return whether AWS understood this call and said no, so that another call may still succeed."""
        return self.code not in _MISSING | _EXPIRED | _INVALID | _UNREACHABLE | _THROTTLED


def _cause(action: str, region: str, code: str) -> tuple[Code, str, str]:
    """Return the cause code, the summary and the advice."""
    if code in _MISSING:
        advice = "Run `aws login`, `aws sso login` or `aws configure`, or name a profile with `--profile`."
        return "aws-access", "No AWS credentials were found", advice
    if code == _NEEDS_CRT:
        advice = f"It comes with `boto3[crt]`, which ongpu's `aws` extra brings. {extras.install_hint('aws')}"
        return "aws-access", "These AWS credentials need the package awscrt", advice
    if code in _EXPIRED:
        advice = "Log in again, as with `aws login` or `aws sso login`. If they are new, check this machine's clock."
        return "aws-access", "Your AWS credentials have expired", advice
    if code in _INVALID:
        advice = "Check the profile's keys, and that the region is enabled for the account."
        return "aws-access", f"AWS does not accept your credentials in {region}", advice
    if code in _DENIED:
        advice = "Ask the account's administrator to allow it. docs/aws.md has the policy that ongpu needs."
        return "aws-access", f"Your AWS identity is denied {action} in {region}", advice
    if code in QUOTA:
        advice = "`ongpu aws quota --instance TYPE --request` asks for what it needs."
        return "aws-quota", f"The account's quota in {region} does not allow the instance", advice
    if code in CAPACITY:
        return "aws-capacity", f"AWS has no such instance free in its zone of {region}", "Try again later."
    if code in _UNREACHABLE:
        return "aws-failed", f"AWS cannot be reached in {region}", "Check the network, and the region's name."
    if code in _THROTTLED:
        return "aws-failed", f"AWS keeps throttling {action} in {region}", "Wait a minute, and try again."
    return "aws-failed", f"{action} failed in {region}", ""
