"""What a test looks at: which parts of two factors it multiplies, and with what weights."""

from typing import NamedTuple

KINDS = ("monotone", "curved", "extremes")
MONOTONE, CURVED, EXTREMES = range(3)

# The parts of a single column's factor. Under a named kernel there are only the first two, and
# "multiscale" adds one for each narrower bandwidth. Only a position in space has fine waves.
KERNEL, RANKS, SCORES, WAVES, FINE_WAVES = range(5)


class Component(NamedTuple):
    """The statistic ‖FₓFᵧᵀ‖² of one part of each factor."""

    x: int
    y: int
    weight: float
    kind: int = CURVED


class Mixture(NamedTuple):
    """The components whose p-values a test combines."""

    components: tuple[Component, ...]
    extremes: float = 0.0  # the weight of rows that are in the tails of both variables
    independence: float = 0.0  # of the components from each other, as `combine.corrected` takes it

    @property
    def parts(self) -> int:
        """How many parts a factor needs. Its ranks are always one, for Spearman's correlation."""
        return 1 + max(RANKS, *(component.x for component in self.components))


def _lines_and_curves(
    ranks: float, scores: float, kernel: float, waves: float
) -> tuple[Component, ...]:
    return (
        Component(RANKS, RANKS, ranks, MONOTONE),
        Component(SCORES, SCORES, scores, MONOTONE),
        Component(KERNEL, KERNEL, kernel),
        Component(WAVES, RANKS, waves),
        Component(RANKS, WAVES, waves),
    )


# The first two components are nearly the same test, so together they act as one of weight 0.9.
# With less, Spearman's correlation would find more lines. The kernel's axes have nearly equal
# weights here, which finds curves so much better that 0.07 is enough for them.
DEFAULT = Mixture(_lines_and_curves(0.5, 0.4, 0.07, 0.005), extremes=0.02, independence=0.2)
# Given numeric covariates there is no correlation to be matched, so curves weigh more. The waves'
# part then holds other shapes too (see `features.shapes`).
_GIVEN_COVARIATES = Mixture(_lines_and_curves(0.18, 0.14, 0.22, 0.22), 0.02, independence=0.85)
_FINE = Component(FINE_WAVES, RANKS, 0.01), Component(RANKS, FINE_WAVES, 0.01)
ONE_KERNEL = Mixture((Component(KERNEL, KERNEL, 1.0),))


def default(covariates: bool, sets: bool) -> Mixture:
    """The default test, given numeric `covariates` or not, and of `sets` of columns or not."""
    mixture = _GIVEN_COVARIATES if covariates else DEFAULT
    return mixture._replace(components=(*mixture.components, *_FINE * sets))


def multiscale(count: int) -> Mixture:
    """The kernel at `count` bandwidths."""
    parts = KERNEL, *range(RANKS + 1, RANKS + count)
    return Mixture(tuple(Component(part, part, 1.0) for part in parts), independence=1.0)
