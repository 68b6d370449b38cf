"""Works out a signature from one example call, by trying the reference on others."""

from collections.abc import Callable, Iterator
from itertools import combinations, count, islice
from math import gcd
from typing import Any

from ._signature import Tensor
from ._tensors import dtype_name

# An input's number, and one of its axes.
Place = tuple[int, int]

# The most sets of equally long axes that are tried for one tie.
MOST_TRIES = 300
# Steps that are larger are tried only if they are the whole length.
MOST_STEP = 128


class Guess:
    """An axis is free if the reference takes another length there, alone or with the fewest others of its length."""

    def __init__(self, accepts: Callable[[list[Any]], list[Any] | None], examples: list[Any]) -> None:
        """`accepts` gives the reference's outputs, or None if it refuses the inputs."""
        self.accepts, self.examples = accepts, examples
        # Lengths become small as they are found free, so that later tries are quick.
        self.lengths = {(n, axis): length for n, each in enumerate(examples) for axis, length in enumerate(each.shape)}
        self.words = {place: str(length) for place, length in self.lengths.items()}
        self.fixed, self.names = sorted(self.lengths, key=lambda place: -self.lengths[place]), 0
        for length in sorted(set(self.lengths.values()) - {0, 1}, reverse=True):
            self.free_equal([place for place in self.fixed if self.lengths[place] == length])
        self.free_proportional()
        # An axis of one is mostly there to be broadcast. Only those in front may be a batch.
        if batch := tuple(place for place in self.fixed if place[1] == 0 and self.lengths[place] == 1):
            self.try_to_free(batch)

    def inputs(self, lengths: dict[Place, int]) -> list[Any]:
        shapes = [[lengths[n, axis] for axis in range(each.ndim)] for n, each in enumerate(self.examples)]
        return [each.new_full(shape, plain_value(each)) for each, shape in zip(self.examples, shapes)]

    def try_to_free(self, places: tuple[Place, ...]) -> bool:
        """Names the axes if they can change in proportion, in the smallest steps that the reference takes."""
        common = gcd(*(self.lengths[place] for place in places))

        def scaled(to: int) -> dict[Place, int]:
            return self.lengths | {place: self.lengths[place] // common * to for place in places}

        def works(to: int) -> bool:
            return self.accepts(self.inputs(scaled(to))) is not None

        for step in (each for each in range(1, common + 1) if common % each == 0):
            # A length of one broadcasts, and one that another axis has fits by chance.
            small = next(to for to in count(2 * step, step) if to not in self.lengths.values())
            if (step <= MOST_STEP or step == common) and works(small) and works(small + step):
                name, self.names = f"n{self.names}", self.names + 1
                for place in places:
                    factor = self.lengths[place] // common * step
                    self.words[place] = name if factor == 1 else f"{factor}*{name}"
                    self.fixed.remove(place)
                self.lengths = scaled(small)
                return True
        return False

    def free_equal(self, places: list[Place]) -> None:
        while any(map(self.try_to_free, subsets(places))):
            places = [place for place in places if place in self.fixed]

    def free_proportional(self) -> None:
        """Such as [..., 2*d] beside [d]."""
        self.free_equal([place for place in self.fixed if self.lengths[place] > 1])

    def tensor(self, n: int, main_dtype: Any) -> Tensor:
        example = self.examples[n]
        shape = " ".join(self.words[n, axis] for axis in range(example.ndim))
        dtype = None if example.dtype == main_dtype else dtype_name(example.dtype)
        if not example.numel() or dtype_name(example.dtype) == "bool":
            return Tensor(shape, dtype)
        if example.is_floating_point():
            is_mask = bool(example.isneginf().any())
            return Tensor(shape, dtype, mask=is_mask, positive=bool((example > 0).all()) and self.needs_positive(n))
        if dtype and (limit := self.index_limit(n)):
            # Such as the -100 of a label that is to be ignored.
            negatives = example[example < 0].unique().tolist()
            return Tensor(shape, dtype, index_below=limit, no_position=negatives[0] if len(negatives) == 1 else None)
        return Tensor(shape, dtype, between=(example.min().item(), example.max().item()))

    def with_value(self, n: int, value: float) -> list[Any] | None:
        inputs = self.inputs(self.lengths)
        inputs[n].fill_(value)
        return self.accepts(inputs)

    def needs_positive(self, n: int) -> bool:
        outputs = self.with_value(n, -2)
        return outputs is None or any(each.isnan().any() for each in outputs)

    def index_limit(self, n: int) -> str | None:
        """The length that the input holds positions below: the reference takes one less, and refuses that."""
        example, limits = self.examples[n], {self.words[place]: length for place, length in self.lengths.items()}
        most = (1 << 8 * example.itemsize - 1) - 1
        for word, length in limits.items():
            if 0 < length <= most and self.with_value(n, length - 1) is not None and self.with_value(n, length) is None:
                return word
        return None


def plain_value(example: Any) -> float:
    """For an integer, the one nearest to zero, which as a position is in range whatever the lengths become."""
    if example.is_floating_point() or not example.numel():
        return 1
    return 0 if example.min() < 2 or example.max() > example.min() else example.min().item()


def subsets(places: list[Place]) -> Iterator[tuple[Place, ...]]:
    """The smallest first, and all of them in any case."""
    yield from islice((each for size in range(1, len(places)) for each in combinations(places, size)), MOST_TRIES)
    if places:
        yield tuple(places)
