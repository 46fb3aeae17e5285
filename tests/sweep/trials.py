"""Quantizes one architecture in several ways, and judges what transformers makes of each."""

import contextlib
import dataclasses
import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import quantd
import torch
from quantd._models.texts import evaluation_texts
from safetensors import safe_open
from small_models import byte_tokenizer
from tiny_models import Architecture, build, inputs_for

RIGHT, REFUSED, WRONG = "right", "refused", "wrong"

# The largest error of a weight, and of an output, as a share of its norm. A weight that is lost,
# or that loses its scales, is off by 1 or more.
TOLERANCES = {"W4A16": (0.2, 0.4), "FP8_DYNAMIC": (0.05, 0.15), "W8A8": (0.05, 0.15)}
SCHEMES = list(TOLERANCES)
CALIBRATED = "Calibrated"


@dataclasses.dataclass
class Outcome:
    trial: str
    verdict: str
    detail: str = ""
    # Of the weights of linear layers and experts, outside any tower or head.
    quantized_share: float = 0
    dequantize: bool = False
    unlisted_type: str = ""  # Set if quantctl says that it was never checked with transformers.


def error_of(found: Any, expected: Any) -> float:
    if found.shape != expected.shape:  # As when a model of speech predicts another length.
        return torch.inf
    error = (found.float() - expected.float()).norm() / expected.float().norm().clamp(min=1e-30)
    return float(error.nan_to_num(torch.inf))


def first_floats(output: Any) -> Any:
    if isinstance(output, torch.Tensor):
        return output if output.is_floating_point() and output.dim() > 0 else None
    if hasattr(output, "values"):
        # A similarity of random embeddings is near zero, and so all error.
        output = [value for key, value in output.items() if not key.startswith("logits_per")]
    if not isinstance(output, list | tuple):
        return None
    return next((found for each in output if (found := first_floats(each)) is not None), None)


def use(model: Any, name: str) -> Any:
    torch.manual_seed(0)
    inputs = inputs_for(model)
    if name == "forward":
        return first_floats(model(**inputs))
    if name == "get_text_features":
        return first_floats(model.get_text_features(inputs["input_ids"]))
    inputs.pop("decoder_input_ids", None)
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    # Later steps' logits depend on which token won.
    return model.generate(**inputs, **options, max_new_tokens=2, num_beams=1).logits[0]


class Subject:
    """A float model on the disk, and what it computes. Raises if it cannot be built or run."""

    def __init__(
        self, architecture: Architecture, quantctl: Path, folder: Path, dtype: Any
    ) -> None:
        self.quantctl, self.folder = quantctl, folder
        self.quantized: set[str] = set()  # The weights that any attempt has quantized.
        built = build(architecture, dtype)
        built.save_pretrained(folder / "source")
        self.model, report = type(built).from_pretrained(
            folder / "source", output_loading_info=True
        )
        if report["missing_keys"]:
            raise ValueError(f"the float model loads without {min(report['missing_keys'])}")
        self.weights = {name: each.clone() for name, each in self.model.named_parameters()}
        # The forward pass is last, because it decodes the weights for whatever follows.
        self.expected = {}
        self.why_not_generated = ""
        for name in ["generate", "get_text_features", "forward"]:
            try:
                output = use(self.model, name)
                if not output.isfinite().all() or not output.any():
                    raise ValueError("the float model's output is zero or not finite")
                self.expected[name] = output
            except Exception as error:
                if name == "forward":
                    raise
                if name == "generate" and self.model.can_generate():
                    self.why_not_generated = describe(error)

    def outcomes(self) -> Iterator[Outcome]:
        for scheme in SCHEMES:
            outcome = self.attempt(scheme, "source", scheme)
            if outcome.verdict == RIGHT and outcome.dequantize and not self.why_not_generated:
                self.check_needs_dequantize(outcome)
            yield outcome
        if "stacks" in outcome.detail:  # The rest must load beside experts that stay in float.
            advice = re.search(r"add --ignore (\S+)", outcome.detail)
            pattern = advice[1] if advice else "experts"
            yield self.attempt(f"without {pattern}", "source", "FP8_DYNAMIC", "--ignore", pattern)
        with safe_open(self.folder / "source" / "model.safetensors", "pt") as file:
            stored = {within_block(name) for name in file.keys()}  # noqa: SIM118
        loaded = {within_block(name): each.dim() for name, each in self.weights.items()}
        # A layer that the user keeps in float must be known under its new name too.
        renamed = {within_block(name) for name in self.quantized} - loaded.keys()
        kinds = {
            re.split(r"\b\d+\.", each)[-1]
            for each in renamed
            if not re.search(r"experts\.\d", each)
        }
        for module in sorted(each.removesuffix(".weight") for each in kinds):
            yield self.attempt(f"without {module}", "source", "FP8_DYNAMIC", "--ignore", module)
        # So must one layer with a scheme or a group size of its own.
        dense = sorted(name for name in self.quantized if not re.search(r"experts\.\d", name))
        last = {within_block(name): name for name in dense}
        for name in sorted({*dense[-1:], *(last[each] for each in renamed & last.keys())}):
            setting = f"{name.removesuffix('.weight')}=W8A16"
            yield self.attempt(f"with {setting}", "source", "W4A16", "--set", setting)
        if any(loaded[name] == 3 and "experts" in name for name in loaded.keys() - stored):
            self.model.save_pretrained(self.folder / "stacked", save_original_format=False)
            yield self.attempt("stacked", "stacked", "W4A16")

    def attempt(self, trial: str, source: str, scheme: str, *flags: str) -> Outcome:
        destination = self.folder / f"{trial} quantized"
        command = [self.quantctl, "checkpoint", self.folder / source, destination, *flags]
        command += ["--scheme", scheme, "--device", "cpu", "--json"]
        run = subprocess.run(command, capture_output=True, text=True)
        if "--for transformers" in run.stderr:
            run = subprocess.run([*command, "--for=transformers"], capture_output=True, text=True)
        if run.returncode != 0:
            message = run.stderr.replace(str(self.folder), "").strip()
            # A refusal gives its cause, and then its fix.
            return Outcome(
                trial, REFUSED if run.returncode == 2 and "; " in message else WRONG, message
            )
        summary = json.loads(run.stdout)
        outcome = Outcome(trial, RIGHT, dequantize=summary["dequantize"])
        if "transformers" in summary["unchecked_loaders"]:
            outcome.unlisted_type = self.model.config.model_type
        steps = summary["tensors"]
        self.quantized |= {step["source"]["name"] for step in steps if step["scheme"]}
        outcome.quantized_share = quantized_share(steps)
        try:
            self.check(destination, *TOLERANCES[scheme])
        except Exception as error:
            outcome.verdict, outcome.detail = WRONG, describe(error)
        return outcome

    def check(self, folder: Path, weight_tolerance: float, output_tolerance: float) -> None:
        model, report = type(self.model).from_pretrained(folder, output_loading_info=True)
        assert not report["missing_keys"], f"loads with a random {min(report['missing_keys'])}"
        outputs = {name: use(model, name) for name in self.expected}
        weights = {name: each for name, each in model.named_parameters() if name in self.weights}
        for name, weight in weights.items():
            error = error_of(weight, self.weights[name])
            assert error < weight_tolerance, f"{name} is off by {error:.2f}"
        for name, output in outputs.items():
            error = error_of(output, self.expected[name])
            assert (
                error < output_tolerance or self.error_beyond_rounding(folder, weights, name) < 0.02
            ), f"{name} is off by {error:.2f}"

    def calibrate(self) -> Outcome:
        """What calibration reports must be what transformers computes from its checkpoint."""
        source, destination = self.folder / "source", self.folder / "calibrated"
        tokenizer = byte_tokenizer()
        tokenizer.save_pretrained(source)
        options = {"samples": 6, "length": 64, "device": "cpu", "loaders": "transformers"}
        try:
            summary = quantd.calibrate(source, destination, scheme="W4A16", **options)
            windows = evaluation_texts([], tokenizer, 8, 64)[0].windows

            def predictions(folder: Path) -> Any:
                model = type(self.model).from_pretrained(folder, dtype=torch.float32)
                return model(input_ids=windows, use_cache=False).logits[:, :-1].log_softmax(-1)

            p, q = predictions(source), predictions(destination)
        except quantd.RequestError as error:
            return Outcome(CALIBRATED, REFUSED, str(error).replace(str(self.folder), ""))
        except Exception as error:
            return Outcome(CALIBRATED, WRONG, describe(error))
        loaded = float((p.exp() * (p - q)).nan_to_num().sum(-1).mean())
        reported, nearest = (summary[key]["kl"] for key in ("evaluation", "nearest"))
        # A mixture's random router makes both figures jump.
        is_right = (
            abs(loaded - reported) <= 0.25 * reported + 1e-7 and loaded <= 1.25 * nearest + 1e-7
        )
        detail = f"KL {loaded:.3g}, reported as {reported:.3g}, and {nearest:.3g} to nearest"
        share = quantized_share(summary["tensors"])
        return Outcome(CALIBRATED, RIGHT if is_right else WRONG, detail, share)

    def check_needs_dequantize(self, outcome: Outcome) -> None:
        """The key has a price, so the model must fail without it."""
        folder = self.folder / f"{outcome.trial} quantized"
        config = json.loads((folder / "config.json").read_text())
        del config["quantization_config"]["dequantize"]
        (folder / "config.json").write_text(json.dumps(config))
        with contextlib.suppress(Exception):
            self.check(folder, *TOLERANCES[outcome.trial])
            outcome.verdict, outcome.detail = WRONG, "it is right without dequantize too"

    def error_beyond_rounding(self, folder: Path, weights: dict[str, Any], name: str) -> float:
        """Some random models magnify any rounding. Here both models round the same things."""
        model = type(self.model).from_pretrained(folder)
        for module in model.modules():
            module.quantization_enabled = False  # Of activations.
        self.model.load_state_dict(weights, strict=False)
        try:
            return error_of(use(model, name), use(self.model, name))
        finally:
            self.model.load_state_dict(self.weights, strict=False)


def within_block(name: str) -> str:
    """What follows the first number in a tensor's name."""
    return "".join(re.split(r"\.\d+\.", name, maxsplit=1)[1:])


def quantized_share(steps: list[dict[str, Any]]) -> float:
    never = {"embedding", "output head", "outside the numbered blocks", "vision or audio tower"}
    sizes = {True: 0, False: 0}
    for step in steps:
        name, shape = step["source"]["name"], step["source"]["shape"]
        is_matrix = len(shape) in (2, 3) and min(shape[-2:]) >= 32 and within_block(name)
        if is_matrix and step["reason"] not in never:
            sizes[step["action"] == "quantize"] += torch.Size(shape).numel()
    return sizes[True] / max(sum(sizes.values()), 1)


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
