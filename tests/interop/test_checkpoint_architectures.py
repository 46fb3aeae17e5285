"""A sample of `./dev sweep`."""

import re
import subprocess
import sys

import pytest
from conftest import ROOT

# One for each kind of fact in checkpoint/loader_facts.cc, and some that many people use.
CHOSEN = ["bart", "deepseek_v3", "falcon", "gemma3", "gpt2", "gpt_oss", "hrm_text", "llama4_text"]
CHOSEN += ["llava", "mixtral", "nomic_bert", "olmo_hybrid", "qwen2_5_vl", "qwen3_next", "vit"]


@pytest.mark.parametrize(
    ("arguments", "least_built"),
    [(CHOSEN, len(CHOSEN)), (["--sample=20", "--seed=1", "decoders", "multimodal"], 15)],
    ids=["chosen", "at random"],
)
def test_each_outcome_is_right_or_refused(quantctl, arguments, least_built):
    command = [sys.executable, ROOT / "tests/sweep/run.py", "--quantctl", quantctl, *arguments]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    # A sweep that builds nothing, or that is refused everything, finds nothing wrong either.
    assert len(re.findall(r"FP8_DYNAMIC right", run.stdout)) >= least_built - 2, run.stdout
