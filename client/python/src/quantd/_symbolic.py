"""The shapes of outputs for inputs whose sizes are PyTorch's symbols.

The registry knows the shape rules, and takes only numbers. So each symbol is varied in turn, to see
which dimensions are multiples or rounded-up fractions of it. A symbol that does anything else is
fixed at its present value, which costs a recompilation and is always right.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from quantd._errors import RequestError

Shape = Sequence[Any]
# Each output's dtype and shape.
Outputs = Sequence[tuple[Any, Shape]]
# Takes the inputs' shapes, and raises if it refuses them.
Plan = Callable[[Sequence[Shape]], Outputs]

_LARGE_SIZES = (1 << 36, 1 << 24, 1 << 12)
# Packed dtypes refuse some sizes, so each place is tried at several.
_STEPS = (0, 1, 2, 8)


class _Rule(NamedTuple):
    factor: int
    block: int

    def __call__(self, size: Any) -> Any:
        return (size + self.block - 1) // self.block if self.block > 1 else size * self.factor


def _flat(shapes: Sequence[Shape]) -> list[Any]:
    return [size for shape in shapes for size in shape]


def _like(shapes: Sequence[Shape], sizes: Sequence[Any]) -> list[Shape]:
    remaining = iter(sizes)
    return [[next(remaining) for _ in shape] for shape in shapes]


def _present_value(size: Any) -> int:
    # A size that depends on data has none, and PyTorch's int() explains that.
    return int(size if isinstance(size, int) or size.node.hint is None else size.node.hint)


def present_shapes(shapes: Sequence[Shape]) -> list[Shape]:
    return [[_present_value(size) for size in shape] for shape in shapes]


def _rule_through(size: int, result: int) -> _Rule:
    return _Rule(max(result // size, 1), max(round(size / max(result, 1)), 1))


class _Trials:
    """Plans a call at sizes other than its present ones. Dimensions are numbered throughout."""

    def __init__(self, plan: Plan, shapes: Sequence[Shape]) -> None:
        self._plan, self._shapes = plan, shapes
        self.sizes = _flat(present_shapes(shapes))
        self.outputs = plan(_like(shapes, self.sizes))
        self.results = _flat([shape for _, shape in self.outputs])

    def _accepted(self, varied: Sequence[int], tried: Sequence[int]) -> Iterator[tuple[int, Shape]]:
        for size in tried:
            sizes = [size if i in varied else other for i, other in enumerate(self.sizes)]
            try:
                outputs = self._plan(_like(self._shapes, sizes))
            except RequestError:
                continue
            yield size, _flat([shape for _, shape in outputs])

    def rules(self, varied: Sequence[int]) -> dict[int, _Rule] | None:
        """For each dimension of the outputs that follows those varied, how it does."""
        present = self.sizes[varied[0]]
        large_sizes = [size for size in _LARGE_SIZES if size != present]
        large, results = next(self._accepted(varied, large_sizes), (0, ()))
        if not large or len(results) != len(self.results):
            return None
        rules = {
            i: _rule_through(large, result)
            for i, result in enumerate(results)
            if result != self.results[i]
        }
        # A block that is guessed wrongly shows on either side of its multiples.
        places = {present, *(count * rule.block for rule in rules.values() for count in (1, 64))}
        for size, results in self._accepted(varied, [p + s for p in places for s in _STEPS]):
            expected = [rules[i](size) if i in rules else r for i, r in enumerate(self.results)]
            if results != expected:
                return None
        return rules


def symbolic_outputs(plan: Plan, shapes: Sequence[Shape]) -> Outputs:
    trials = _Trials(plan, shapes)
    symbols = _flat(shapes)
    results = list(trials.results)
    explained: set[int] = set()
    free = [i for i, size in enumerate(symbols) if not isinstance(size, int)]
    while free:
        first = free[0]
        # Sizes that must agree, such as those of x and of its scales, can vary only together.
        varied, equal = [first], [i for i in free if trials.sizes[i] == trials.sizes[first]]
        if (rules := trials.rules(varied)) is None:
            rules = trials.rules(varied := equal)
        if rules is None or explained & rules.keys():
            varied, rules = [first], {}
            int(symbols[first])  # PyTorch now guards on its value.
        for i, rule in rules.items():
            results[i] = rule(symbols[first])
        explained |= rules.keys()
        free = [i for i in free if i not in varied]
    dtypes, present = zip(*trials.outputs, strict=True)
    return list(zip(dtypes, _like(present, results), strict=True))
