"""Makes a wheel that was built on conda-forge's libraries run on any Linux with glibc 2.28.

usage: repair_wheel.py WHEEL LIBRARY_FOLDER OUTPUT_FOLDER

auditwheel copies in every library but the C++ runtime, which it expects of the host. conda-forge's
libraries need a newer one than old hosts have. So the wheel gets a runtime of its own, under other
names, lest it mix with the host's in a process that has loaded both, as Python does for NumPy.

oneDNN's OpenMP runtime is kept apart likewise. PyTorch offers its own to the whole process, and a
new file name alone would not stop our libraries from calling into that one.
"""

import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

# Each new name is as long as the old, so nothing in a file moves.
CXX_RUNTIME = {b"libstdc++.so": b"libqd_c++.so", b"GLIBCXX_": b"QD_LCXX_", b"CXXABI_": b"QD_ABI_"}
GCC_RUNTIME = {b"libgcc_s.so": b"libqd_gc.so", b"\0GCC_": b"\0QDG_"}
# Only Highway needs this much of GCC's. Exceptions keep the host's unwinder, which glibc uses too.
NEW_GCC_RUNTIME = b"GCC_12.0.0"
# The versions of libgomp's symbols, such as GOMP_4.0 and OMP_1.0, but not GOMP_parallel.
OPENMP_VERSION = re.compile(rb"OMP_(?=\d)")

# In the byte of a symbol that holds its binding and its type.
INFO_OFFSET, GLOBAL, UNIQUE = 4, 0x10, 0xA0


def renamed(text: bytes, names: dict[bytes, bytes]) -> bytes:
    for old, new in names.items():
        text = text.replace(old, new)
    return text


def make_private(source: Path, target: Path) -> list[str]:
    """Copies a program or a library with the runtime renamed. Returns the libraries it needs."""
    image = bytearray(source.read_bytes())
    with source.open("rb") as stream:
        elf = ELFFile(stream)
        strings, symbols, dynamic = map(elf.get_section_by_name, (".dynstr", ".dynsym", ".dynamic"))
        text = renamed(strings.data(), CXX_RUNTIME)
        text = renamed(text, GCC_RUNTIME if NEW_GCC_RUNTIME in text else {})
        text = OPENMP_VERSION.sub(b"QMP_", text)
        image[strings["sh_offset"] : strings["sh_offset"] + len(text)] = text
        # The loader shares a unique symbol across the whole process, whatever its version.
        start = symbols["sh_offset"]
        for info in range(start + INFO_OFFSET, start + symbols["sh_size"], symbols["sh_entsize"]):
            if image[info] & 0xF0 == UNIQUE:
                image[info] += GLOBAL - UNIQUE
        needed = [tag.needed for tag in dynamic.iter_tags("DT_NEEDED")]
    target.write_bytes(image)
    return needed


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def repair(wheel: Path, libraries: Path, output: Path, scratch: Path) -> None:
    run(sys.executable, "-m", "wheel", "unpack", wheel, "--dest", scratch / "unpacked")
    (tree,) = (scratch / "unpacked").iterdir()
    private = scratch / "libraries"
    private.mkdir()
    needed = []
    for binary in [*tree.glob("*.so"), *tree.glob("*.data/scripts/*")]:
        needed += make_private(binary, binary)
        run("patchelf", "--force-rpath", "--set-rpath", private, binary)
    for name in needed:  # It grows meanwhile.
        copy = private / renamed(name.encode(), CXX_RUNTIME | GCC_RUNTIME).decode()
        if (libraries / name).exists() and not copy.exists():
            needed += make_private(libraries / name, copy)
    run(sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", scratch)
    (packed,) = scratch.glob("*.whl")
    policy = f"--plat=manylinux_2_28_{platform.machine()}"
    run(sys.executable, "-m", "auditwheel", "repair", policy, "--only-plat", "-w", output, packed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        wheel, libraries, output = map(Path, sys.argv[1:])
        repair(wheel, libraries, output, Path(folder))
