"""Kernels and methods as users name them: small frozen values that import nothing heavy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, get_args

from scalehsic.errors import InputError

Scale = Literal["standard", "rank", "none"]


def _check_positive(name: str, value: Any, *words: str, whole: bool = False) -> None:
    if isinstance(value, str) and value in words:
        return
    kind: Any = Integral if whole else (float, Real)  # the abstract class is slow to ask
    if isinstance(value, bool) or not isinstance(value, kind) or not 0 < value < math.inf:
        choices = " or ".join([f"a positive {'whole ' * whole}number", *map(repr, words)])
        raise InputError(f"{name} must be {choices}, not {value!r}.")


# The formulas that the compiled loops know. The first four take distances, and the rest products.
GAUSSIAN, LAPLACE, DISTANCE, DELTA, PLAIN, POLYNOMIAL = range(6)


class _Kernel:
    """All that differs between kernels. The defaults are those of a plain product."""

    name: ClassVar[str]
    bounded: ClassVar[bool] = False  # whether its values lie in [0, 1], with 1 on the diagonal
    smooth: ClassVar[bool] = False  # whether its eigenvalues fall quickly
    has_fourier_features: ClassVar[bool] = False
    ignores_shifts: ClassVar[bool] = True  # whether moving the origin leaves HKH as it is
    # About how many axes it has on one column: of ranks, and of other values.
    column_axes: ClassVar[tuple[int, int]] = 6, 6

    def __post_init__(self) -> None:
        if (scale := getattr(self, "scale", None)) not in (None, *get_args(Scale)):
            raise InputError(f"scale must be 'standard', 'rank' or 'none', not {scale!r}.")

    @property
    def in_own_units(self) -> bool:
        """Whether the data is left in its own units when no scale is named."""
        return not isinstance(getattr(self, "bandwidth", "median"), str)

    def recipe(self) -> tuple[int, float]:
        """Its formula in `kernels.gram.entries`, and that formula's parameter."""
        return PLAIN, 0.0

    def diagonal(self, squares: Any, columns: int) -> Any:
        """k(x, x), from the squared lengths of points with so many columns."""
        return 1.0 + 0 * squares if self.bounded else squares

    def column_features(self, z: Any) -> list[Any] | None:
        """For one column, exact features up to a constant, if there are only a few."""
        return None


@dataclass(frozen=True)
class Gaussian(_Kernel):
    """exp(−|x−y|² / (2 bandwidth²)). "multiscale" tests several bandwidths at once."""

    name: ClassVar[str] = "gaussian"
    bounded = smooth = has_fourier_features = True
    column_axes = 6, 24
    bandwidth: float | Literal["median", "multiscale"] = "median"
    scale: Scale | None = None

    def __post_init__(self) -> None:
        _check_positive("bandwidth", self.bandwidth, "median", "multiscale")
        super().__post_init__()

    def recipe(self) -> tuple[int, float]:
        width = float(self.bandwidth)  # the loops raise 2, and not e, to the exponent
        return GAUSSIAN, max(-0.5 / math.log(2) / width / width, -1e300)


@dataclass(frozen=True)
class Laplace(_Kernel):
    """exp(−|x−y| / bandwidth), with the Euclidean distance."""

    name: ClassVar[str] = "laplace"
    bounded = has_fourier_features = True
    column_axes = 128, 128
    bandwidth: float | Literal["median"] = "median"
    scale: Scale | None = None

    def __post_init__(self) -> None:
        _check_positive("bandwidth", self.bandwidth, "median")
        super().__post_init__()

    def recipe(self) -> tuple[int, float]:
        return LAPLACE, max(-1 / math.log(2) / float(self.bandwidth), -1e300)


@dataclass(frozen=True)
class Linear(_Kernel):
    """x·y. HSIC is then the sum of the squared covariances."""

    name: ClassVar[str] = "linear"
    scale: Scale | None = None

    def column_features(self, z: Any) -> list[Any]:
        return [z]


@dataclass(frozen=True)
class Polynomial(_Kernel):
    """(1 + x·y/d)^degree, for d columns."""

    name: ClassVar[str] = "polynomial"
    smooth, ignores_shifts = True, False
    degree: int = 2
    scale: Scale | None = None

    def __post_init__(self) -> None:
        _check_positive("degree", self.degree, whole=True)
        super().__post_init__()

    def recipe(self) -> tuple[int, float]:
        return POLYNOMIAL, float(self.degree)

    def diagonal(self, squares: Any, columns: int) -> Any:
        return (1 + squares / columns) ** self.degree

    def column_features(self, z: Any) -> list[Any]:
        return [math.sqrt(math.comb(self.degree, k)) * z**k for k in range(1, self.degree + 1)]


@dataclass(frozen=True)
class Distance(_Kernel):
    """(|x| + |y| − |x−y|)/2. HSIC is then a quarter of the squared distance covariance."""

    name: ClassVar[str] = "distance"
    column_axes = 128, 128
    scale: Scale | None = None

    @property
    def in_own_units(self) -> bool:
        return True

    def recipe(self) -> tuple[int, float]:
        return DISTANCE, 0.0

    def diagonal(self, squares: Any, columns: int) -> Any:
        return squares**0.5


@dataclass(frozen=True)
class Delta(_Kernel):
    """1 where two rows are equal, and 0 elsewhere."""

    name: ClassVar[str] = "delta"
    bounded = True

    def recipe(self) -> tuple[int, float]:
        return DELTA, 0.0


@dataclass(frozen=True)
class Kernel(_Kernel):
    """Your own positive definite kernel: `function(a, b)` gives the len(a) × len(b) Gram tile."""

    name: ClassVar[str] = "custom"
    function: Callable[[Any, Any], Any]
    scale: Scale | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"Kernel takes a function of two arrays, not {self.function!r}.")
        super().__post_init__()


@dataclass(frozen=True)
class Cholesky:
    """Pivoted incomplete Cholesky, until the residual is `tolerance` of the kernel's trace."""

    name: ClassVar[str] = "cholesky"
    tolerance: float = 1e-13
    max_rank: int = 512

    def __post_init__(self) -> None:
        _check_positive("tolerance", self.tolerance)
        _check_positive("max_rank", self.max_rank, whole=True)


@dataclass(frozen=True)
class Nystrom:
    """The Nyström approximation on `rank` rows drawn at random."""

    name: ClassVar[str] = "nystrom"
    rank: int = 256

    def __post_init__(self) -> None:
        _check_positive("rank", self.rank, whole=True)


@dataclass(frozen=True)
class RandomFourier:
    """`rank` random Fourier features, for the Gaussian and Laplace kernels."""

    name: ClassVar[str] = "random_fourier"
    rank: int = 256

    def __post_init__(self) -> None:
        _check_positive("rank", self.rank, whole=True)


AnyKernel = Gaussian | Laplace | Linear | Polynomial | Distance | Delta | Kernel
Approximation = Cholesky | Nystrom | RandomFourier
AnyMethod = Literal["auto", "exact"] | Approximation
