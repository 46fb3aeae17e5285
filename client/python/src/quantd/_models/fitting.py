"""Solves the matrices that share an input, from the tokens that reach them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

import quantd
from quantd._models import tokens
from quantd._models.layers import Matrix
from quantd._models.rounding import Codes, WeightFormat

# Each call of gram or cross also copies its sum, so it should get many tokens.
_SAMPLES_AT_ONCE = 4


@dataclass(frozen=True)
class Sample:
    """Some tokens, with a row for each in every tensor."""

    x: Tensor  # As the quantized model gives them to the matrices.
    # At most one of these: the float model's inputs, or the product that one matrix should give.
    exact: Tensor | None = None
    wanted: Tensor | None = None
    shares: Tensor | None = None  # For an expert, how much of each token the router gives it.


@dataclass(frozen=True)
class Fit:
    codes: Codes
    weight: Tensor  # As a loader decodes it.
    tokens: int
    is_fallback: bool


def _statistics(samples: Iterable[Sample]) -> dict[str, Any]:
    """As arguments of calibrated_quant."""
    sums: dict[str, Any] = {}
    remaining = (sample for sample in samples if len(sample.x))
    while some := list(islice(remaining, _SAMPLES_AT_ONCE)):
        weights = [tokens.weights_of(sample.x, sample.shares) for sample in some]

        def weighted(rows: Iterable[Tensor], weights: list[Tensor] = weights) -> Tensor:
            return torch.cat([x * w for x, w in zip(rows, weights, strict=True)])

        x = weighted(sample.x for sample in some)
        sums["tokens"] = sums.get("tokens", 0) + len(x)
        sums["gram"] = quantd.gram(x, sums.get("gram"))
        for name, field in ("input_cross", "exact"), ("cross", "wanted"):
            if getattr(some[0], field) is not None:
                other = weighted(getattr(sample, field) for sample in some)
                sums[name] = quantd.cross(x, other, sums.get(name))
    return sums


class _Judge:
    """How far a matrix's output is from the float model's, on tokens that it was not fitted to."""

    def __init__(self, weight: Tensor, held: Sample) -> None:
        factors = tokens.weights_of(held.x)
        self._weight, self._x = weight, held.x * factors
        self._inherited: Tensor | float = 0.0
        if held.exact is not None:
            self._inherited = linear((held.exact - held.x) * factors, weight)
        elif held.wanted is not None:
            self._inherited = (held.wanted - linear(held.x, weight)) * factors

    def error(self, rounded: Tensor) -> float:
        # By differences, since in bfloat16 the outputs themselves are too coarse.
        error = linear(self._x, rounded - self._weight) - self._inherited
        return float(tokens.sizes_of(error).square().sum())


def _attempts(
    statistics: Mapping[str, Any], output_gram: Tensor | None
) -> Iterator[dict[str, Any]]:
    """Each trusts the data less than the one before."""
    if statistics and output_gram is not None:
        yield {**statistics, "output_gram": output_gram}
    yield dict(statistics)
    if statistics.keys() & {"cross", "input_cross"}:
        yield {name: statistics[name] for name in ("gram", "tokens")}
    if statistics:
        yield {}


def fit(
    formats: Mapping[Matrix, WeightFormat],
    stored: torch.dtype,
    samples: Iterable[Sample],
    held: Sample | None,
    output_grams: Mapping[Matrix, Tensor | None],
) -> dict[Matrix, Fit]:
    """No result is worse on `held` than rounding to nearest. `stored` is the model's own dtype."""
    statistics = _statistics(samples)

    def fit_one(weight: Tensor, form: WeightFormat, output_gram: Tensor | None) -> Fit:
        def decoded(codes: Codes, is_fallback: bool) -> Fit:
            values = form.decode(codes, len(weight), stored).to(weight)
            return Fit(codes, values, statistics.get("tokens", 0), is_fallback)

        results = (
            decoded(form.solve(weight, **attempt), is_fallback=index > 0)
            for index, attempt in enumerate(_attempts(statistics, output_gram))
        )
        if held is None or len(held.x) == 0:
            return next(results)
        judge, nearest = _Judge(weight, held), decoded(form.nearest(weight), is_fallback=True)
        bar = judge.error(nearest.weight)
        return next((result for result in results if judge.error(result.weight) <= bar), nearest)

    return {m: fit_one(m.weight, form, output_grams[m]) for m, form in formats.items()}
