"""What a build lacks by the way it was made."""

from ongpu.catalog.builds import index_label
from ongpu.checks.describe import framework_for
from ongpu.frameworks import host_of_companion
from ongpu.frameworks.base import FOR_ROCM, Framework
from ongpu.model.actions import Action, Rebuild, ReplaceBuild, same_release_for
from ongpu.model.findings import Finding, Remedy, Severity
from ongpu.model.snapshot import Build, Environment, Snapshot


def cpu_only(snapshot: Snapshot, build: Build, severity: Severity) -> Finding:
    if companion := _cpu_only_companion(snapshot.environment, build):
        return companion
    module = framework_for(build)
    if build.hosts and not module:
        # One that another package brought, as TorchCodec for audio, is seldom given the GPU's tensors.
        return _cpu_only_extension(build, "warning" if severity == "note" and not build.optional else severity)
    # A library that has another way to the GPU on Windows gives its own advice.
    is_unsupported = module and module.packaging.has_none_for_windows(build.version) and not module.packaging.on_windows
    if snapshot.host.system == "Windows" and module and is_unsupported:
        return _not_on_windows(module, build, severity)
    if build.remark == FOR_ROCM:  # it may well be using an AMD card
        summary = f"{build.label} cannot use an NVIDIA GPU: it {build.remark}"
    else:
        summary = f"{build.label} will run on the CPU: it {build.remark or 'is a CPU-only build'}"
    evidence = [f"installed: {build.distribution} {build.version}"]
    return Finding("cpu-only-build", severity, summary, evidence, gpu_build(snapshot, build), build.name)


def _not_on_windows(module: Framework, build: Build, severity: Severity) -> Finding:
    text = f"Use WSL2: install it as an administrator, open it, and run `ongpu setup {module.name}` there."
    if last := module.packaging.last_for_windows:
        summary = f"{build.label} will run on the CPU: after {last} it has no GPU build for native Windows"
        text += f" Or stay on Windows with the last release that has one: `ongpu setup {module.name}=={last}.*`."
    else:
        summary = f"{build.label} cannot use the GPU: it has no GPU build for native Windows"
    evidence, remedy = [f"installed: {build.distribution} {build.version}"], Remedy(text, [["wsl", "--install"]])
    return Finding("unsupported-platform", severity, summary, evidence, remedy, build.name)


def gpu_build(snapshot: Snapshot, build: Build) -> Remedy:
    """Return how to get a build that can use this machine's GPU."""
    module = framework_for(build)
    if module and module.gpu_build:
        return module.gpu_build(snapshot, build)
    text = "Install a CUDA build that fits the card, the driver and this Python."
    return Remedy(text, actions=[ReplaceBuild(build.name)] if build.framework else [])


def _cpu_only_extension(build: Build, severity: Severity) -> Finding:
    """Return the finding for an extension. Unlike a library beside a framework, it is handed the GPU's tensors."""
    summary = f"{build.label} was compiled without CUDA, so its own operators fail on the GPU"
    text = "Install its CUDA build for this framework, often on its own index, or compile it with `ongpu build`."
    actions: list[Action] = [Rebuild(build.name, "with CUDA")] if build.source else []
    return Finding("cpu-only-build", severity, summary, [], Remedy(text, actions=actions), build.name)


def _cpu_only_companion(environment: Environment, build: Build) -> Finding | None:
    framework = host_of_companion(build.name)
    host = framework and environment.build(framework.name)
    if not framework or not host or not host.cuda:
        return None
    example = framework.companions[build.name]
    summary = f"{build.label} is a CPU-only build, so its own operators, such as `{example}`, fail on the GPU"
    from_index = same_release_for(build.name, build.version, index_label(host.cuda), advice_only=True)
    remedy = Remedy(f"Install it from {framework.title}'s index.", actions=[from_index])
    return Finding("cpu-only-build", "warning", summary, [], remedy, build.name)
