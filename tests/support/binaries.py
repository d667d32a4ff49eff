"""Small real shared libraries, compiled on the spot, with nvcc's own fat binaries inside."""

import struct
import subprocess
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"
_COMPILED = {}  # most tests want the same few libraries, and compiling them anew takes a fifth of their time


def container(targets, ptx=(8, 4)):
    """nvcc's plain.fatbin with its entries relabelled, since no one nvcc still makes every target."""
    data = (FIXTURES / "plain.fatbin").read_bytes()
    entries, at = {}, 16
    while at < len(data):
        kind, header, payload = struct.unpack_from("<H2xIQ", data, at)
        entries[kind] = data[at : at + header + payload]
        at += header + payload
    body = b""
    for target in targets.split():
        kind, number = target.split("_")
        entry = bytearray(entries[2 if kind == "sm" else 1])
        struct.pack_into("<I", entry, 28, int(number.rstrip("af")))
        entry[42] |= {"a": 0x10, "f": 0x20}.get(number[-1], 0)
        if kind == "compute":
            struct.pack_into("<HH", entry, 24, ptx[1], ptx[0])
        elif ptx < (9, 0) and int(number.rstrip("af")) < 100:  # as before CUDA 13
            struct.pack_into("<HH", entry, 24, 7, 1)
        body += entry
    return data[:8] + struct.pack("<Q", len(body)) + body


def library(path, needs=(), kernels=b"", rpath=None, runpath=None, defines=(), uses=(), soname=None, text="", flags=()):
    """Compile a library. `needs` are names that it links, which need not exist."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    recipe = (needs, kernels, rpath, runpath, defines, uses, soname or path.name, text, flags)
    if not flags and (compiled := _COMPILED.get(repr(recipe))):  # flags may name files
        path.unlink(missing_ok=True)  # as the linker does, so that a hard link keeps its content
        path.write_bytes(compiled)
        path.chmod(0o755)
    else:
        _link(path, *recipe)
        _COMPILED[repr(recipe)] = path.read_bytes()
    return path


def _link(path, needs, kernels, rpath, runpath, defines, uses, soname, text, flags):
    source = "".join(f"int {name}(void) {{ return 0; }}\n" for name in defines)
    source += "".join(f"int {name}(void); int call_{name}(void) {{ return {name}(); }}\n" for name in uses)
    source += f'const char text[] = "{text}";\n'
    scratch = [path.with_name(f"link-{name}.tmp") for name in needs]
    for name, stand_in in zip(needs, scratch, strict=True):
        _compile("", stand_in, f"-Wl,-soname,{name}")
    options = [f"-Wl,-soname,{soname}", "-Wl,--no-as-needed", *map(str, scratch), *flags]
    if kernels:
        scratch.append(path.with_name("kernels.tmp"))
        scratch[-1].write_bytes(container(kernels) if isinstance(kernels, str) else kernels)
        source += f'__asm__(".pushsection .nv_fatbin,\\"a\\"\\n.incbin \\"{scratch[-1]}\\"\\n.popsection");\n'
    if rpath or runpath:
        options += [f"-Wl,--{'en' if runpath else 'dis'}able-new-dtags", f"-Wl,-rpath,{rpath or runpath}"]
    _compile(source, path, *options)
    for file in scratch:
        file.unlink()


def _compile(source, output, *options):
    command = ["cc", "-shared", "-fPIC", "-nostdlib", "-o", output, "-x", "c", "-", "-x", "none", *options]
    subprocess.run(command, input=source, text=True, check=True)
