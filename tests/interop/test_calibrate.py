"""`calibrate` and `evaluate` on generated models, against transformers' own loader."""

import json
import math
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import quantd as library
import small_models
import torch
import transformers
from conftest import ROOT, wait_until
from quantd._models import fitting
from quantd._models.layers import Matrix
from quantd._models.model import Architecture, Model
from quantd._models.rounding import WeightFormat
from quantd._models.stored import Folder, Place
from quantd._models.structure import Norm, survey
from quantd._models.texts import evaluation_texts
from safetensors.torch import load_file, save_file

SMALL = {"samples": 24, "length": 64, "device": "cpu"}
SMALL_FLAGS = ["--samples=24", "--length=64", "--device=cpu"]
# The windows on which `calibrate` ends.
CLOSING = {"samples": 8, "length": 64, "device": "cpu"}
WORK = ".quantctl-calibration"


@pytest.fixture(autouse=True)
def one_thread_in_this_python(monkeypatch):
    monkeypatch.setenv("QUANTD_PYTHON", sys.executable)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return small_models.save(small_models.build(), tmp_path_factory.mktemp("llama"))


def run(quantctl, *arguments):
    return subprocess.run([quantctl, *arguments], capture_output=True, text=True)


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@torch.no_grad()
def loaded_figures(source, quantized):
    """KL and perplexity on the closing windows, with nothing of ours but those windows."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    (text,) = evaluation_texts([], tokenizer, CLOSING["samples"], CLOSING["length"])

    def predictions(folder):
        model, info = transformers.AutoModelForCausalLM.from_pretrained(
            folder, output_loading_info=True
        )
        assert not info["missing_keys"] and not info["unexpected_keys"]
        # It decodes the weights, to their own dtype, when it first runs.
        model(text.windows[:1])
        return torch.nn.Module.float(model)(text.windows).logits[:, :-1].float().log_softmax(-1)

    p, q = predictions(source), predictions(quantized)
    surprise = -q.gather(-1, text.windows[:, 1:, None]).mean()
    return float((p.exp() * (p - q)).sum(-1).mean()), math.exp(surprise)


@pytest.mark.parametrize(
    ("scheme", "most", "options"),
    [
        ("W4A16", 0.5, {}),
        ("W4A16", 0.5, {"quick": True, "group_size": 32}),
        ("W4A16", 0.6, {"set": {"down_proj": "W8A16"}, "ignore": "layers.0.self_attn"}),
        ("W4A16_ASYM", 0.5, {}),
        ("W8A16", 0.8, {}),
        ("W8A8", 0.8, {}),
        ("W4AFP8", 0.6, {}),
        ("FP8_DYNAMIC", 0.9, {}),
        ("FP8_BLOCK", 0.9, {}),
        ("FP8", 0.9, {}),
        ("FP8", 0.9, {"kv_cache": "fp8"}),
        ("MXFP8", 0.9, {}),
        ("NVFP4A16", 0.5, {}),
        ("NVFP4", 0.8, {}),
        ("MXFP4A16", 0.6, {}),
        ("MXFP4", 0.8, {}),
    ],
)
def test_transformers_computes_what_was_reported(llama, tmp_path, scheme, most, options):
    summary = library.calibrate(llama, tmp_path, scheme=scheme, **SMALL, **options)
    reported = summary["evaluation"]
    assert 0 < reported["kl"] < most * summary["nearest"]["kl"]
    assert library.evaluate(llama, tmp_path, **CLOSING)["kl"] == pytest.approx(reported["kl"], 1e-4)
    kl, perplexity = loaded_figures(llama, tmp_path)
    assert kl == pytest.approx(reported["kl"], rel=0.15)
    assert perplexity == pytest.approx(reported["perplexity"], rel=0.02)
    assert not (tmp_path / WORK).exists()


@pytest.mark.parametrize("scheme", ["W4A16", "W4A16_ASYM", "NVFP4A16", "MXFP4", "W8A8"])
def test_the_baseline_is_what_checkpoint_writes(llama, tmp_path, scheme):
    summary = library.calibrate(llama, tmp_path / "a", scheme=scheme, quick=True, **SMALL)
    library.checkpoint(llama, tmp_path / "b", scheme=scheme)
    plain = library.evaluate(llama, tmp_path / "b", **CLOSING)
    assert plain["kl"] == pytest.approx(summary["nearest"]["kl"], rel=1e-4)
    assert [block["block"] for block in plain["blocks"]] == [0, 1]


@pytest.mark.parametrize("scheme", ["W8A8_DYNAMIC", "W4A4_MXFP4"])
def test_ascend_schemes_are_calibrated(llama, tmp_path, scheme):
    summary = library.calibrate(llama, tmp_path, scheme=scheme, quick=True, **SMALL)
    assert summary["evaluation"]["kl"] < 0.8 * summary["nearest"]["kl"]
    with pytest.raises(library.RequestError, match="another layout"):
        library.evaluate(llama, tmp_path)


@pytest.mark.parametrize(
    ("model_type", "dtype"),
    [
        ("gemma3_text", torch.bfloat16),
        ("gpt_neox", torch.float16),
        ("mixtral", torch.bfloat16),
        ("opt", torch.float32),
        ("phi3", torch.bfloat16),
        ("qwen2", torch.bfloat16),
        ("qwen2_moe", torch.bfloat16),
    ],
)
def test_architectures_need_no_recipe(tmp_path, model_type, dtype):
    source = small_models.save(small_models.build(model_type, dtype), tmp_path / "float")
    summary = library.calibrate(source, tmp_path / "out", scheme="W4A16", **SMALL)
    assert summary["calibration"]["backward_pass"]
    assert summary["evaluation"]["kl"] < 0.7 * summary["nearest"]["kl"]
    kl, _ = loaded_figures(source, tmp_path / "out")
    assert kl == pytest.approx(summary["evaluation"]["kl"], rel=0.15)


@pytest.mark.parametrize("model_type", ["granitemoe", "gpt_oss"])
def test_experts_that_only_vllm_loads_are_evaluated(tmp_path, model_type):
    source = small_models.save(small_models.build(model_type), tmp_path / "float")
    summary = library.calibrate(source, tmp_path / "out", scheme="W4A16", loaders="vllm", **SMALL)
    assert summary["evaluation"]["kl"] < 0.7 * summary["nearest"]["kl"]
    written = library.evaluate(source, tmp_path / "out", **CLOSING)
    assert written["kl"] == pytest.approx(summary["evaluation"]["kl"], rel=1e-4)


@pytest.mark.parametrize(
    ("model_type", "producers", "stream_factors"),
    [
        ("llama", ["norm", "v_proj", "norm", "up_proj"], [1, 1]),
        ("phi3", ["norm", "qkv_proj", "norm", "gate_up_proj"], [1, 1]),
        # Its norms multiply by 1 + w, and follow the layers too.
        ("gemma3_text", ["1 + norm", "v_proj", "1 + norm", "up_proj"], []),
        # GELU lets no factor through, and ReLU does.
        ("gpt_neox", ["norm", "query_key_value", "norm", None], [1, 1]),
        ("opt", ["norm", "v_proj", "norm", "fc1"], [1, 1]),
        # Here the router reads the second norm too.
        ("qwen2_moe", ["norm", "v_proj", None, "up_proj"], []),
        ("granitemoe", ["norm", "v_proj"], [0.25, 0.25]),
    ],
)
@torch.no_grad()
def test_the_structure_is_found_by_trial(tmp_path, model_type, producers, stream_factors):
    folder = Folder(small_models.save(small_models.build(model_type), tmp_path))
    model = Model(Architecture(folder, False), folder, torch.device("cpu"), torch.bfloat16)
    model.load_outside()
    block = survey(model, torch.arange(40, 72)[None]).blocks[1]

    def describe(producer):
        if isinstance(producer, Norm):
            return "1 + norm" if producer.offset else "norm"
        return producer and producer.matrix.name.split(".")[-2]

    assert [describe(group.producer) for group in block.groups] == producers
    assert list(block.stream_factors.values()) == pytest.approx(stream_factors, rel=0.02)


@pytest.mark.parametrize("scheme", ["W4A16", "FP8"])
def test_an_expert_that_no_token_reaches(tmp_path, scheme):
    model = small_models.build("mixtral", num_hidden_layers=1)
    # One channel is always large and positive, and the last expert's score falls with it.
    model.model.embed_tokens.weight[:, 0] = 4
    model.model.layers[0].mlp.gate.weight[:, 0] = torch.tensor([0, 0, 0, -50])
    source = small_models.save(model, tmp_path / "float")
    summary = library.calibrate(source, tmp_path / "out", scheme=scheme, **SMALL)
    unreached = summary["calibration"]["unreached"]
    assert sum(".experts.3." in name for name in unreached) == 3 and len(unreached) < 12
    assert loaded_figures(source, tmp_path / "out")[0] < summary["nearest"]["kl"]
    library.checkpoint(tmp_path / "out", tmp_path / "decoded", scheme="BF16")
    before, after = (load_file(f / "model.safetensors") for f in (source, tmp_path / "decoded"))
    for name in unreached:
        assert (after[name] - before[name]).float().norm() < 0.12 * before[name].float().norm()


def test_one_short_window_is_enough(llama, tmp_path):
    options = {"samples": 1, "length": 8, "device": "cpu"}
    library.calibrate(llama, tmp_path / "a", scheme="W4A16", **options)
    library.checkpoint(llama, tmp_path / "b", scheme="W4A16")
    calibrated, plain = (library.evaluate(llama, tmp_path / n, **CLOSING)["kl"] for n in "ab")
    assert calibrated < plain


def test_statistics_that_mislead_do_no_harm():
    torch.manual_seed(0)
    layer = torch.nn.Linear(128, 32).requires_grad_(False)
    matrix = Matrix("w", layer, Place("weight"))
    form = WeightFormat(
        {"dtype": "int4", "scale_dtype": "float32", "row_block_size": 1, "col_block_size": 64}
    )
    x, held = torch.randn(2, 4096, 128)
    misleading = fitting.Sample(x, wanted=2 * x @ layer.weight.T)
    honest = fitting.Sample(held, exact=held)
    found = fitting.fit({matrix: form}, torch.float32, [misleading], honest, {matrix: None})[matrix]
    nearest = form.decode(form.nearest(layer.weight), 32, torch.float32)
    errors = [(held @ (weight - layer.weight).T).norm() for weight in (found.weight, nearest)]
    assert found.is_fallback and errors[0] < errors[1]


class Stop(Exception):
    pass


def stopping_after(reports):
    left = iter(range(reports - 1, -1, -1))

    def progress(done, total):
        if next(left) == 0:
            raise Stop

    return progress


def test_it_goes_on_after_a_stop_at_any_point(llama, tmp_path):
    whole = []
    options = {"scheme": "NVFP4", "kv_cache": "fp8", **SMALL}
    library.calibrate(llama, tmp_path / "whole", progress=lambda *at: whole.append(at), **options)
    assert whole[-1][0] == whole[-1][1]
    for reports in range(1, 8):
        out, rest = tmp_path / str(reports), []
        with pytest.raises(Stop):
            library.calibrate(llama, out, progress=stopping_after(reports), **options)
        assert [file.name for file in out.iterdir()] == [WORK]
        library.calibrate(llama, out, progress=lambda *at, rest=rest: rest.append(at), **options)
        assert rest == whole[min(reports, 6) :]
        assert files_in(out) == files_in(tmp_path / "whole")


def test_work_with_other_settings_is_not_used(llama, tmp_path):
    with pytest.raises(Stop):
        library.calibrate(
            llama, tmp_path / "a", scheme="W4A16", progress=stopping_after(5), **SMALL
        )
    for name in "ab":
        library.calibrate(llama, tmp_path / name, scheme="W4A16", **SMALL | {"samples": 20})
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")


def test_a_killed_run_gives_the_same_bytes(quantctl, tmp_path):
    source = small_models.save(small_models.build(num_hidden_layers=12), tmp_path / "float")
    out = tmp_path / "out"
    command = [quantctl, "calibrate", source, out, "--scheme=W4A16", *SMALL_FLAGS]
    with subprocess.Popen(command) as process:
        wait_until((out / WORK / "block-4.safetensors").exists)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(library.RequestError, match="another calibration is writing"):
            library.calibrate(source, out, scheme="W4A16", **SMALL)
        process.kill()
    assert (out / WORK).stat().st_mode & 0o777 == 0o700
    again = run(*command)
    assert again.returncode == 0 and "Going on" in again.stderr, again.stderr
    assert "Rounded to nearest" in again.stdout
    library.calibrate(source, tmp_path / "whole", scheme="W4A16", **SMALL)
    assert files_in(out) == files_in(tmp_path / "whole")


@pytest.mark.parametrize("scheme", ["W4A16", "NVFP4"])
def test_memory_does_not_grow_with_depth(tmp_path, scheme):
    program = (
        "import quantd, sys\n"
        f"quantd.calibrate(*sys.argv[1:], scheme='{scheme}', samples=4, length=32, device='cpu')\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "head_dim": 128}

    def peak(depth):
        model = small_models.build(dtype=torch.float32, num_hidden_layers=depth, **sizes)
        source = small_models.save(model, tmp_path / str(depth))
        command = [sys.executable, "-c", program, source, tmp_path / f"{depth}-out"]
        return int(subprocess.check_output(command)) << 10

    # The further blocks have 135 MiB of weights.
    assert peak(10) - peak(1) < 67 << 20


def test_the_card_has_the_figures_and_no_file_name(llama, tmp_path):
    text = tmp_path / "private-notes.txt"
    text.write_text((ROOT / "README.md").read_text())
    summary = library.calibrate(llama, tmp_path / "out", scheme="W4A16", text=text, **SMALL)
    card = (tmp_path / "out/README.md").read_text()
    assert f"{summary['evaluation']['kl']:#.3g}" in card and "private" not in card


def test_max_kl_is_a_gate(quantctl, llama, tmp_path):
    library.checkpoint(llama, tmp_path / "out", scheme="W4A16")
    text = tmp_path / "odd\x1b[31m.txt"
    text.write_text((ROOT / "README.md").read_text())
    command = [quantctl, "evaluate", llama, tmp_path / "out", "--text", text, *SMALL_FLAGS]
    passed = run(*command, "--max-kl=1", "--json")
    assert passed.returncode == 0, passed.stderr
    figures = json.loads(passed.stdout)
    assert 0 < figures["kl_error"] < figures["kl"] and 0 < figures["top1"] < 1
    failed = run(*command, f"--max-kl={figures['kl'] / 2}")
    assert failed.returncode == 1 and "above --max-kl" in failed.stderr
    assert "####" in failed.stdout and "\x1b" not in failed.stdout + failed.stderr


def test_a_model_is_no_distance_from_itself(llama):
    figures = library.evaluate(llama, llama, **CLOSING)
    assert (figures["kl"], figures["top1"]) == (0, 1)
    assert figures["perplexity"] == pytest.approx(loaded_figures(llama, llama)[1], rel=1e-4)


def edit_config(folder, **changes):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))


def bring_own_code(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    auto_map = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_config(folder, model_type="own", auto_map=auto_map)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (bring_own_code, "--trust-remote-code"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: edit_config(folder, architectures=["LlamaModel"]), "next token"),
        (lambda folder: edit_config(folder, intermediate_size=64), "has the shape"),
        (lambda folder: edit_config(folder, attention_bias=True), "lacks the weights"),
    ],
)
def test_what_cannot_run_is_refused_before_any_work(tmp_path, spoil, message):
    source = small_models.save(small_models.build(), tmp_path / "float")
    spoil(source)
    with pytest.raises(library.RequestError, match=message):
        library.calibrate(source, tmp_path / "out", scheme="W4A16", **SMALL)
    assert not (tmp_path / "out").exists() and not (source / "ran").exists()


def test_a_dry_run_says_the_disk_that_is_needed(llama, tmp_path):
    out = tmp_path / "out"
    planned = library.calibrate(llama, out, scheme="W4A16", dry_run=True, **SMALL)
    assert not out.exists()
    sizes = []

    def measure(done, total):
        sizes.append(sum(file.stat().st_size for file in Path(out, WORK).iterdir()))

    library.calibrate(llama, out, scheme="W4A16", progress=measure, **SMALL)
    assert max(sizes) <= planned["calibration"]["disk_bytes"] < 3 * max(sizes)


def test_the_callers_settings_change_nothing(llama, tmp_path):
    library.calibrate(llama, tmp_path / "a", scheme="NVFP4", **SMALL)
    torch.set_default_dtype(torch.float16)
    try:
        with torch.inference_mode(), torch.device("meta"):
            library.calibrate(llama, tmp_path / "b", scheme="NVFP4", **SMALL)
    finally:
        torch.set_default_dtype(torch.float32)
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")


def test_an_exception_from_progress_stops_an_evaluation(llama):
    with pytest.raises(Stop):
        library.evaluate(llama, llama, progress=stopping_after(1), **CLOSING)


@pytest.mark.parametrize("scheme", ["W4A16", "NVFP4"])
def test_calibrating_in_bfloat16_is_as_good(llama, tmp_path, monkeypatch, scheme):
    def kl_with(has_bfloat16):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
        summary = library.calibrate(llama, tmp_path / str(has_bfloat16), scheme=scheme, **SMALL)
        return summary["evaluation"]["kl"]

    assert kl_with(True) == pytest.approx(kl_with(False), rel=0.2)


def test_a_link_in_place_of_the_work_folder_is_not_emptied(llama, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/keep.txt").write_text("mine")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / WORK).symlink_to(tmp_path / "notes")
    with pytest.raises(library.RequestError):
        library.calibrate(llama, tmp_path / "out", scheme="W4A16", **SMALL)
    assert files_in(tmp_path / "notes") == {"keep.txt": b"mine"}


def test_overlapping_groups_are_ranked_as_transformers_ranks_them(llama, tmp_path):
    library.checkpoint(llama, tmp_path, scheme="W8A8")
    config = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    (group,) = config["config_groups"].values()
    coarse = group | {"input_activations": group["input_activations"] | {"num_bits": 4}}
    config["config_groups"] = {
        "first": group | {"targets": ["Linear", "re:.*mlp.*"]},
        "second": coarse | {"targets": ["re:.*down_proj"]},
    }
    edit_config(tmp_path, quantization_config=config)
    kl = library.evaluate(llama, tmp_path, **CLOSING)["kl"]
    assert kl == pytest.approx(loaded_figures(llama, tmp_path)[0], rel=0.15)


@pytest.mark.parametrize(("model_type", "count"), [("mixtral", 4), ("gpt_oss", 0)])
@torch.no_grad()
def test_experts_are_balanced_where_up_can_take_the_factors(tmp_path, model_type, count):
    folder = Folder(small_models.save(small_models.build(model_type), tmp_path))
    model = Model(Architecture(folder, False), folder, torch.device("cpu"), torch.float32)
    model.load_outside()
    groups = survey(model, torch.arange(40, 72)[None]).blocks[0].within_experts
    pairs = [
        (g.producer.matrix.name.split(".")[-3:-1], g.matrices[0].name.split(".")[-3:-1])
        for g in groups
    ]
    assert pairs == [([str(i), "w3"], [str(i), "w2"]) for i in range(count)]


def test_diagonal_damping_is_a_larger_diagonal():
    torch.manual_seed(0)
    weight, gram = torch.randn(32, 128), library.gram(torch.randn(256, 16) @ torch.randn(16, 128))
    larger = gram + 0.5 * gram.diag().diag()

    def codes(gram, **dampings):
        return library.calibrated_quant(weight, gram, candidates=1, **dampings)[0]

    damped = codes(gram, damping=0.03, diagonal_damping=0.5)
    assert (damped == codes(larger, damping=0.02, diagonal_damping=0)).float().mean() > 0.99
    assert (damped == codes(gram, damping=0.03, diagonal_damping=0)).float().mean() < 0.9


def test_a_checkpoint_that_quantizes_only_its_cache(tmp_path):
    source, out = (small_models.save(small_models.build(), tmp_path / name) for name in "ab")
    scales = {
        f"model.layers.{block}.self_attn.{side}_scale": torch.tensor([0.02]).bfloat16()
        for block in range(2)
        for side in "kv"
    }
    weights = out / "model.safetensors"
    save_file(load_file(source / weights.name) | scales, weights, metadata={"format": "pt"})
    cache = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False}
    config = {"quant_method": "compressed-tensors", "format": "dense", "config_groups": {}}
    config |= {"kv_cache_scheme": cache, "quantization_status": "frozen"}
    edit_config(out, quantization_config=config)
    kl = library.evaluate(source, out, **CLOSING)["kl"]
    assert kl > 0 and kl == pytest.approx(loaded_figures(source, out)[0], rel=0.15)
