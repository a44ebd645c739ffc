"""Runs NVIDIA's ptxas, which the `cuda` extra installs."""

import re
import subprocess

from cuda import pathfinder


def assemble(ptx, architecture, folder):
    """The registers of a thread, and the bytes that it spills."""
    (folder / "kernel.ptx").write_text(ptx)
    command = [pathfinder.find_nvidia_binary_utility("ptxas"), "-v", f"-arch={architecture}", "kernel.ptx"]
    run = subprocess.run([*command, "-o", "kernel.cubin"], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert (folder / "kernel.cubin").read_bytes().startswith(b"\x7fELF")
    spills = sum(map(int, re.findall(r"(\d+) bytes spill", run.stderr)))
    return int(re.search(r"Used (\d+) registers", run.stderr)[1]), spills
