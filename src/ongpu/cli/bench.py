import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from ongpu.cli import common, hosts
from ongpu.model.bench import STYLE_STEPS, WORKLOADS, BenchOptions
from ongpu.model.fleet import Selection

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_INTERRUPTED = 130
_MNIST_ONLY = ("data", "epochs", "batch_size")
_STYLE_ONLY = ("content", "style", "weights", "backbone", "size", "steps")


def _trainers(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    from ongpu.workflows.bench import trainer_names

    return [name for name in trainer_names() if name.startswith(start)]


@click.command("bench")
@click.argument("workloads", metavar="[mlp|cnn|lenet|style]...", nargs=-1, type=click.Choice(WORKLOADS))
@common.python_option
@click.option(
    "--framework",
    metavar="NAME",
    shell_complete=_trainers,
    help="Default: the first installed that can use the GPU, else NumPy.",
)
@click.option("--device", default="all", metavar="all|gpu|cpu|N", help="Default: the CPU and every usable card.")
@click.option("--quick", is_flag=True, help="Answer in under 30 seconds from a sample, and project the full time.")
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="A folder with MNIST, not to download it.")
@click.option("--epochs", type=click.IntRange(1, 1000), metavar="N", help="In place of the recipe's.")
@click.option("--batch-size", type=click.IntRange(1, 60_000), metavar="N", help="In place of the recipe's.")
@click.option(
    "--precision",
    type=click.Choice(["fp32", "mixed", "bf16", "fp16"]),
    default="fp32",
    help="`mixed` takes the half that each device has hardware for.",
)
@click.option("--content", type=_FILE, help="For style: the photograph to repaint.")
@click.option("--style", type=_FILE, help="For style: the picture whose manner to take.")
@click.option("--backbone", type=click.Choice(["vgg19", "resnet18"]), help="For style. Default: vgg19.")
@click.option("--weights", type=_FILE, help="For style: the backbone from a .safetensors or .pth file.")
@click.option(
    "--size", type=click.IntRange(32, 8192), metavar="PIXELS", help="For style: the longer side. Default: 512."
)
@click.option("--steps", type=click.IntRange(1, 100_000), metavar="N", help=f"For style. Default: {STYLE_STEPS}.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Default: a new one in ./ongpu-bench.")
@click.option("--label", metavar="NAME", help="What `compare` calls this machine.")
@click.option("--tensorboard", is_flag=True, help="Serve the curves on loopback, until Ctrl-C.")
@click.option("--port", type=click.IntRange(1, 65535), default=6006, metavar="N", help="TensorBoard's. Default: 6006.")
@click.option(
    "--timeout",
    default=900.0,
    type=common.Amount(0.1, 86400),
    metavar="SECONDS",
    help="The longest that a run may make no progress. Default: 900.",
)
@click.option("--every-card", is_flag=True, hidden=True)
@common.json_option
@hosts.options
def command(tensorboard: bool, port: int, as_json: bool, remote: Selection | None, **given: Any) -> None:
    """Train for real on the CPU and on each GPU, and compare.

    mlp (the default), cnn and lenet learn MNIST; style repaints a photograph. Exits 0 once it has measured what
    there was to measure, with or without a GPU.

    \b
    Examples:
      ongpu bench --quick
      ongpu bench cnn --framework tensorflow --tensorboard
      ongpu bench style --content cat.jpg --style waves.jpg
      ongpu bench --host gpu-1 --host gpu-2
    """
    given |= {"workloads": _workloads(given), "device": common.device(given["device"], "all")}
    options = BenchOptions(**given)
    if remote and tensorboard:
        raise click.UsageError("for hosts, run `tensorboard --logdir FOLDER` once their records have come back")
    if remote:
        _on_hosts(options, remote, as_json)
    common.require_linux_or_windows("bench")
    from ongpu.cli.bench_console import BenchConsole
    from ongpu.workflows.bench import benchmark

    outcome = benchmark(options, BenchConsole(as_json), port if tensorboard else None)
    if not outcome.report.record.finished:
        sys.exit(_INTERRUPTED)
    sys.exit(1 if outcome.failed else 0)


def _workloads(given: dict[str, Any]) -> tuple[str, ...]:
    """Return the workloads, each once, having checked that the other options go with them."""
    default = "style" if given["content"] else "mlp"
    workloads = tuple(dict.fromkeys(given["workloads"])) or (default,)
    if "style" in workloads and not (given["content"] and given["style"]):
        raise click.UsageError("style needs --content and --style")
    unused: tuple[str, ...] = ()
    if "style" not in workloads:
        unused = _STYLE_ONLY
    elif workloads == ("style",):
        unused = _MNIST_ONLY
    for name in unused:
        if given[name]:
            raise click.UsageError(f"--{name.replace('_', '-')} is not for {' or '.join(workloads)}")
    return workloads


def _on_hosts(options: BenchOptions, remote: Selection, as_json: bool) -> NoReturn:
    from ongpu.cli.fleet import HostProgress
    from ongpu.render.bench import host_bench_text
    from ongpu.render.fleet import fleet_text
    from ongpu.render.text import command_line, plain
    from ongpu.workflows.bench_hosts import benchmark_hosts

    report, folder, failed, interrupted = benchmark_hosts(options, remote, HostProgress())
    if as_json:
        click.echo(common.json_bytes(report.to_dict()))
    else:
        common.show(fleet_text(report, host_bench_text))
    if report.runs:
        saved = f"Saved in {click.format_filename(folder)}"
        if len(report.hosts) > 1:
            saved += f"; `{command_line(['ongpu', 'compare', str(folder)])}` puts them side by side"
        common.show(f"\n{plain(saved)}", err=True)
    if interrupted:
        sys.exit(_INTERRUPTED)
    sys.exit(1 if failed else 0)
