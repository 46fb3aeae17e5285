"""Where Quantd's programs are, and how much memory one takes."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("QUANTD_BIN_DIR", ROOT / "build" / "bin"))


def peak_mebibytes(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> float:
    """Runs a command under GNU time, since a child of this process would count its memory too."""
    timed = ["/usr/bin/time", "--format=%M", *command]
    run = subprocess.run(timed, check=True, capture_output=True, text=True, env=env)
    return int(run.stderr.split()[-1]) / 1024
