"""Every example of the manual and of --help, typed into a shell on a simulated machine with a simulated AWS."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.support.environments import Environment
from tests.support.images import environment_in, save, system_layer
from tests.support.manual import ROOT, blocks, examples, shown_output, without_paths
from tests.support.stacks import stack
from tests.support.training import write_idx

pytestmark = pytest.mark.stacks
# What would download gigabytes, spend money, wait or train for minutes is cut short. All else runs as written.
SHORTENED = (
    (r"^ongpu (setup|fix|build|aws run)(?!.*--emit)", r"\g<0> --dry-run"),
    (r"^ongpu aws (quota.*--request|down)", r"\g<0> --yes"),
    (r"--duration 60", "--duration 0.3"),
    (r"--pid 4242", "--pid $$ --duration 0.3"),
    (r"^ongpu bench style.*", r"\g<0> --backbone resnet18 --size 64 --steps 2 --python $TORCH"),
    (r"^ongpu bench.*tensorflow.*", lambda line: line[0].replace(" --tensorboard", "") + " --python $TF --data digits"),
    (r"^ongpu bench(?! style).*", r"\g<0> --quick --epochs 1 --device cpu"),
)
# These need a cluster or a run on AWS, as in test_clusters.py and test_aws_lifecycle.py. Here they get as far as that.
LACKING = {
    r"--slurm": "sinfo|Slurm|srun",
    r"--ray": "Ray|ray",
    r"aws attach|aws down \w+$": "no run|no unfinished",
}
NO_SLURM = '#!/bin/sh\necho "no Slurm here" >&2\nexit 1\n'
SSH = '#!/bin/sh\nfor line; do :; done\nexec sh -c "$line"\n'


def test_every_example_runs(machine, aws):
    home, project = machine.home, machine.home / "project"
    Environment(home / "envs/train").torch()
    for folder in (".local/share/bash-completion/completions", ".zfunc", ".config/fish/completions", "bin"):
        (home / folder).mkdir(parents=True)
    for name, script in {"ssh": SSH, **dict.fromkeys(["sinfo", "scontrol", "srun"], NO_SLURM)}.items():
        (home / "bin" / name).write_text(script)
        (home / "bin" / name).chmod(0o755)
    (home / "bin/ongpu").symlink_to(Path(sys.executable).with_name("ongpu"))
    (home / "bin/python").symlink_to(os.path.realpath(sys.executable))
    kernel = home / ".local/share/jupyter/kernels/python3/kernel.json"
    kernel.parent.mkdir(parents=True)
    kernel.write_text(json.dumps({"argv": [str(home / "envs/train/bin/python"), "-m", "ipykernel_launcher"]}))
    write_idx(project / "digits")
    files = dict.fromkeys(["train.log", "error.txt", "smi.txt"], "RuntimeError: CUDA out of memory.\n")
    files |= {"train.py": "print('trained')", "style.py": "", "requirements.txt": "torch\n", "rack.txt": "gpu-1\n"}
    for name, text in files.items():
        (project / name).write_text(text)
    environment, its_layer = environment_in(home / "in-image")
    environment.torch()
    save(project / "trainer.tar", [system_layer(home / "system"), its_layer()])
    for name in ("cat.jpg", "waves.jpg"):
        Image.effect_noise((64, 64), 50).save(project / name)
    for name in ("laptop", "server"):
        (project / name).mkdir()
        shutil.copy(ROOT / "tests/fixtures/bench-v1.json", project / name / "record.json")
    path = f"{home}/bin:/usr/bin:/bin"
    machine.online().set(
        **aws.variables, HOME=home, HF_HOME=os.environ.get("HF_HOME", Path.home() / ".cache/huggingface")
    )
    machine.set(PATH=path, VIRTUAL_ENV=home / "envs/train", TORCH=stack("torch-cpu"), TF=stack("tf-2.0"))
    machine.set(OMP_NUM_THREADS=1)

    failures = []
    for example in examples():
        line = re.sub(r"^(srun|torchrun) .* (?=ongpu )", "", example)
        for pattern, shorter in SHORTENED:
            line = re.sub(pattern, shorter, line)
        line += " --framework numpy" * (line.startswith("ongpu bench") and "--python" not in line)
        done = machine.run("bash", "-c", line, cwd=project, input="")
        lacks = next((words for pattern, words in LACKING.items() if re.search(pattern, example)), None)
        refused = done.returncode not in (0, 1, 3) and not (lacks and re.search(lacks, done.stderr))
        if refused or "Traceback (most" in done.stderr or "host-unreachable" in done.stdout:
            failures.append(f"$ {line}\n{done.stdout[-600:]}{done.stderr[-600:]}")
    assert not failures, "\n".join(failures)


def test_the_python_example_runs(machine):
    Environment(machine.home / ".venv").torch()
    machine.set(PYTHONPATH=next(machine.home.glob(".venv/lib/*/site-packages")))
    (example,) = [block for block in blocks("python") if "%load_ext" not in block]
    done = machine.run(sys.executable, "-c", example)
    assert done.stdout == "ready []\n", done.stderr


def test_the_readme_shows_what_doctor_prints(machine):
    seen = without_paths(machine.gpu("5090").set(VIRTUAL_ENV=stack("torch-2.5")).ongpu("doctor").stdout)
    _python, *shown, _by_hand = shown_output("README.md")
    assert seen[1 : len(shown) + 1] == shown
