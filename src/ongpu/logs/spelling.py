"""A remedy that was written for Linux and pip, as it applies to the reader's system, Python and make of GPU."""

import re

from ongpu.logs.installs import installer
from ongpu.logs.reader import Reader
from ongpu.model.findings import Remedy
from ongpu.model.quoting import quoted

LINUX_ONLY = re.compile(
    r"\b(?:sudo|apt|apt-get|dnf|yum|pacman|modprobe|rmmod|dmesg|systemctl|systemd|journalctl|ldconfig|mokutil|dkms"
    r"|initramfs|nouveau|nvidia[-_]uvm|nvidia-modprobe|nvidia-ctk|selinux|lspci|lsmod|ulimit|chmod|usermod|sysctl|xid"
    r"|nvrm|LD_PRELOAD|LD_LIBRARY_PATH|kernel (?:log|module)s?|build-essential)\b|(?<![\w/.])/(?:usr|etc|dev|proc|sys)/"
    r"|(?:^|`)(?:export|unset|ln) ",
    re.IGNORECASE,
)
NVIDIA_ONLY = re.compile(
    r"nvidia|nvcc|cudnn|\bCUDA\b|CUDA_(?:VIS|HOME)|\bcu1\d|\bxid\b|ongpu (?:doctor|setup|fix|build)", re.I
)
_SENTENCE_END = re.compile(r"(?<=[.!?]) (?=[A-Z`])")


def respelled(remedy: Remedy, reader: Reader) -> Remedy:
    """Return the remedy with the reader's own Python, and without what does not exist on that machine."""
    text = re.sub(
        r"`(pip|python|ongpu doctor)\b([^`]*)`", lambda match: f"`{_start(match[1], reader)}{match[2]}`", remedy.text
    )
    commands = [[*installer(reader), *words[1:]] if words[0] == "pip" else words for words in remedy.commands]
    if reader.system == "Windows":
        text = text.replace("LD_LIBRARY_PATH (on Windows, PATH)", "PATH").replace("LD_LIBRARY_PATH", "PATH")
        text = text.replace("CUDA_HOME", "CUDA_PATH")
        text = re.sub(r"`[^`]*`", lambda code: re.sub(r"(?<= )'([^']*)'", r'"\1"', code[0]), text)  # cmd's only quotes
    if reader.system in ("Windows", "Darwin"):
        return without(LINUX_ONLY, Remedy(text, commands))
    if not reader.system and any(LINUX_ONLY.search(" ".join(command)) for command in commands):
        text += " The commands are for Linux."
    return Remedy(text, commands)


def without(words: re.Pattern[str], remedy: Remedy) -> Remedy:
    """Return the remedy without the sentences and the commands that have these words."""
    sentences = [sentence for sentence in _SENTENCE_END.split(remedy.text) if not words.search(sentence)]
    return Remedy(" ".join(sentences), [command for command in remedy.commands if not words.search(" ".join(command))])


def _start(program: str, reader: Reader) -> str:
    if reader.python == "python":
        return "uv pip" if program == "pip" and reader.uses_uv else program
    words = {
        "pip": installer(reader),
        "python": [reader.python],
        "ongpu doctor": ["ongpu", "doctor", "--python", reader.python],
    }
    return " ".join(quoted(words[program]))
