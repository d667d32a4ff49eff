"""Where a line alone does not decide the cause, weigh it with the log's facts and the rule of fit."""

import re

from ongpu.catalog import cuda
from ongpu.logs.catalogue import SYMPTOM
from ongpu.logs.cause import Cause
from ongpu.logs.facts import LogFacts, complete, stated_in
from ongpu.logs.reader import system_of
from ongpu.model.codes import Code
from ongpu.model.findings import Remedy
from ongpu.model.fit import RUNS, Needs, Offer, capability_of, fit
from ongpu.model.versions import older


def driver(cause: Cause, facts: LogFacts) -> list[Cause]:
    said = stated_in(cause.hits)
    release, version = facts.needs.cuda, facts.get("driver")
    highest_cuda = said.get("ceiling") or facts.offer.cuda
    # An image's requirement, and PTX, ask for that very release; a library asks only for its major.
    exact = "cuda" in said or any(hit.name == "too-old-for-ptx" for hit in cause.hits)
    system = system_of(facts) or "Linux"
    wanted = release and (cuda.driver_with(release) if exact else cuda.driver_for(release, system))
    if wanted and version and not older(version, wanted):
        wanted = None
    details = []
    if wanted:
        details.append(f"CUDA {release} needs driver {wanted} or newer")
    if highest_cuda:
        this_driver = f"driver {version}" if version else "this one"
        details.append(f"{this_driver} runs CUDA up to {highest_cuda}")
    summary = ": ".join(filter(None, [cause.summary, ", and ".join(details)]))
    update = f"Update the driver to {wanted} or newer" if wanted else "Update the driver"
    older_cuda = f"CUDA {highest_cuda} or older" if highest_cuda else "an older CUDA"
    remedy = f"{update}, or use a build for {older_cuda}."
    if not highest_cuda and not exact:
        remedy += " CUDA says the same when there is no driver at all: check `nvidia-smi`."
        remedy += " A container gets the host's driver only with `--gpus all`."
    return [cause._replace(summary=summary, remedy=Remedy(remedy), facts=("driver", "cuda"))]


def absent(cause: Cause, facts: LogFacts) -> list[Cause]:
    """Return why no GPU was found, where the rest of the log tells."""
    if "cards_hidden" in facts and cause.code == "no-gpu":
        return [
            cause._replace(
                code="gpu-hidden",
                summary="CUDA_VISIBLE_DEVICES hides every card",
                remedy=Remedy("Unset it, or set it to a card's number."),
                facts=("cards_hidden",),
            )
        ]
    on_host = any("container-cli" in hit.text or "nvidia-smi has failed" in hit.text.lower() for hit in cause.hits)
    if "container" in facts and not on_host and cause.rank < 5:
        remedy = Remedy(
            "Start it with `--gpus all`; the host needs a driver and the NVIDIA Container Toolkit. On a host without "
            "an NVIDIA card, use the program's CPU build."
        )
        return [
            cause._replace(
                code="container-no-gpu",
                summary="The container has no GPU or driver",
                remedy=remedy,
                facts=("container",),
            )
        ]
    if "wsl" in facts and cause.code == "driver-missing":
        return [
            cause._replace(
                remedy=Remedy(
                    "Install NVIDIA's driver in Windows, never inside WSL, and put /usr/lib/wsl/lib "
                    "on the library path."
                )
            )
        ]
    if "hosted_notebook" in facts and "card" not in facts:  # whose runtimes without a GPU have no driver either
        return [cause._replace(undecided=True)]
    if cause.code == "driver-missing" and not on_host and "card" not in facts and not cause.candidates:
        others: tuple[Code, ...] = ("container-no-gpu", "no-gpu") if "container_paths" in facts else ("no-gpu",)
        return [cause._replace(candidates=others, decides="nvidia-smi")]
    if cause.code == "no-gpu" and (cause.rank > SYMPTOM or "card" in facts):
        return [cause._replace(undecided=True, facts=("card", "driver"))]
    return [cause]


def kernels(cause: Cause, facts: LogFacts) -> list[Cause]:
    said = stated_in(cause.hits)
    capability, needs = said.get("capability") or facts.get("capability"), facts.needs
    if not capability:
        remedy = (
            "An RTX 50 card needs a build for CUDA 12.8 or newer. A GTX 900 or 1000 card needs one for CUDA 12.6 or "
            "older. Add the output of `nvidia-smi` to the log for the exact command."
        )
        others: tuple[Code, ...] = ("gpu-too-new", "gpu-too-old")
        return [cause._replace(remedy=Remedy(remedy), candidates=others, decides="nvidia-smi")]
    if "lowest" in said:
        highest = said.get("highest", said["lowest"])
        needs = Needs(targets=tuple(f"sm_{card.replace('.', '')}" for card in (said["lowest"], highest)))
    # The log shows that any PTX did not help.
    needs = Needs(needs.cuda, tuple(target for target in needs.targets if target.startswith("sm")))
    outcome = fit(Needs(targets=needs.targets), Offer(capability))
    if outcome == "native" and "highest" in said:
        summary = (
            f"PyTorch's warning about capability {capability} is harmless: its kernels for {said['highest']} run there"
        )
        return [cause._replace(code="harmless", severity="note", summary=summary, remedy=Remedy())]
    if outcome in (*RUNS, "unknown"):  # the failing kernel may be another package's
        needs = Needs(targets=cuda.possible_targets(needs.cuda) if needs.cuda else ())
        outcome = fit(needs, Offer(capability))
    if outcome not in ("gpu-too-old", "gpu-too-new"):
        needs, row = Needs(), cuda.generation(capability)
        # With nothing known of the build: builds lag behind the newest generation, and drop those that CUDA has.
        too_new = re.search("too new|not yet", cause.hits[0].text) or not row or row is cuda.GENERATIONS[-1]
        if too_new:
            outcome = "gpu-too-new"
        elif row and row.last_driver:
            outcome = "gpu-too-old"
        else:
            outcome = "arch-mismatch"
    return [misfit(cause, facts, capability, outcome, needs)]


def misfit(cause: Cause, facts: LogFacts, capability: str, outcome: str, needs: Needs) -> Cause:
    named = facts.card_with(capability)
    card = f"{named or 'The card'} (capability {capability})"
    built = [".".join(map(str, found)) for found in sorted(map(capability_of, needs.targets))]
    row, shown = cuda.generation(capability), ("card", "cuda", "targets")
    if outcome == "gpu-too-new":
        summary = f"{card} is newer than the build's kernels{f', which end at {built[-1]}' if built else ''}"
        remedy = (
            f"Install a build for {f'CUDA {row.first_cuda} or newer' if row else 'the newest CUDA'}, and "
            "the same for any compiled extension."
        )
        return cause._replace(code="gpu-too-new", summary=summary, remedy=Remedy(remedy), facts=shown)
    if outcome == "gpu-too-old":
        last = max((major for major, lowest in cuda.LOWEST_CARD.items() if not older(capability, lowest)), default=None)
        summary = f"{card} is older than the build's kernels{f', which start at {built[0]}' if built else ''}"
        older_build = f"an older build with kernels for it (CUDA {last} at the latest), or " if last else ""
        return cause._replace(
            code="gpu-too-old", summary=summary, remedy=Remedy(f"Use {older_build}a newer card."), facts=shown
        )
    remedy = (
        f"Install or compile the failing package for capability {capability}; for a PyTorch extension, "
        f"set TORCH_CUDA_ARCH_LIST={capability}."
    )
    return cause._replace(
        code="arch-mismatch", summary=f"{card} has no kernels in this build", remedy=Remedy(remedy), facts=shown
    )


def compiler_target(cause: Cause, facts: LogFacts) -> list[Cause]:
    capability = complete(cause.hits[0].values).get("capability") or facts.get("capability")
    row = cuda.generation(capability)
    if not capability:
        return [cause._replace(remedy=Remedy("Use a CUDA toolkit that supports the card."))]
    if row and row.last_driver and not older(facts.get("toolkit"), row.first_cuda):
        remedy = (
            f"Take {capability} out of the architectures to build for, or if the card needs it, use an older toolkit."
        )
        return [
            cause._replace(
                code="gpu-too-old",
                summary=f"This CUDA compiler has dropped capability {capability}",
                remedy=Remedy(remedy),
            )
        ]
    toolkit = f"CUDA {row.first_cuda} or newer" if row else "the newest CUDA"
    remedy = f"Install the toolkit of {toolkit}, and put it first on PATH and in CUDA_HOME."
    summary = f"Capability {capability} is newer than this CUDA compiler"
    return [cause._replace(code="gpu-too-new", summary=summary, remedy=Remedy(remedy), facts=("card", "toolkit"))]


def ptx(cause: Cause, facts: LogFacts) -> list[Cause]:
    """Return the slow start as a warning, or as an error if CUDA fails after it."""
    failed = any(hit.name in ("echo", "no-kernel-image") for hit in facts.hits)
    summary = f"The build has no machine code for {facts.get('card') or 'this card'}, and its PTX failed there"
    return [cause._replace(severity="error", rank=2, summary=summary) if failed else cause]


def memory(cause: Cause, facts: LogFacts) -> list[Cause]:
    size = facts.get("size") or next((hit.values["size"] for hit in cause.hits if "size" in hit.values), None)
    total, free, own, unused = (_mebibytes(facts.get(name)) for name in ("total", "free", "own", "unused"))
    room = f" with {facts.get('free')} of {facts.get('total')} free" if total and free is not None else ""
    summary = cause.summary + (f": it wanted {size} more{room}" if size else "")
    remedy = (
        "Lower the batch size or the input's size; then try mixed precision, gradient checkpointing or a smaller model."
    )
    if total and (_mebibytes(size) or 0) > total:
        remedy = (
            "One allocation is larger than the whole card, so look for a wrong shape or an input that is too large."
        )
    elif total and own is not None and free is not None and total - free - own > total / 4:
        remedy = (
            "Other processes hold much of the card. See who with `nvidia-smi`, and end them or choose another card."
        )
    elif unused and total and unused > max(total / 10, _mebibytes(size) or 0):
        remedy = (
            f"{facts.get('unused')} is reserved but fragmented: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        )
    elif advice := _higher_fraction(facts):
        remedy = f"{remedy} {advice}"
    carried_on = cause.rank > 2 and "exception" not in facts and "tensorflow_works" in facts
    return [
        cause._replace(summary=summary, remedy=Remedy(remedy), severity="warning" if carried_on else cause.severity)
    ]


def _higher_fraction(facts: LogFacts) -> str | None:
    """Return how to give TensorFlow more of the card, if it left a good part of the free memory alone."""
    total, free = _mebibytes(facts.get("card_total")), _mebibytes(facts.get("card_free"))
    taken = int(facts.get("limit") or 0) / 2**20
    if not total or not free or not taken:
        return None
    fraction = int(20 * (free - 100) / total) / 20  # in steps of 0.05, with 100 MiB left for CUDA's own use
    if fraction * total < 1.05 * taken:
        return None
    return (
        f"Or let TensorFlow have more than the {taken:,.0f} MiB that it took of {total:,.0f}:"
        f" `ongpu run --memory-fraction {fraction:g} -- COMMAND`."
    )


def _mebibytes(size: str | None) -> float | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s?([kmgt]?)(?:i?b|bytes)", (size or "").lower().replace(",", ""))
    return float(match[1]) * 1024.0 ** (" kmgt".index(match[2] or " ") - 2) if match else None
