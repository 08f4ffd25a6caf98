"""Kernels and methods as users name them: small frozen values that import nothing heavy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, get_args

from scalehsic.errors import InputError

Scale = Literal["standard", "rank", "none"]


def _check_scale(scale: object) -> None:
    if scale is not None and scale not in get_args(Scale):
        raise InputError(f"scale must be 'standard', 'rank' or 'none', not {scale!r}.")


def _check_positive(name: str, value: Any, *words: str, whole: bool = False) -> None:
    if isinstance(value, str) and value in words:
        return
    kind: Any = Integral if whole else (float, Real)  # the abstract class is slow to ask
    if isinstance(value, bool) or not isinstance(value, kind) or not 0 < value < math.inf:
        choices = " or ".join([f"a positive {'whole ' * whole}number", *map(repr, words)])
        raise InputError(f"{name} must be {choices}, not {value!r}.")


@dataclass(frozen=True)
class Gaussian:
    """exp(−|x−y|² / (2 bandwidth²)). "multiscale" tests several bandwidths at once."""

    name: ClassVar[str] = "gaussian"
    bandwidth: float | Literal["median", "multiscale"] = "median"
    scale: Scale | None = None

    def __post_init__(self) -> None:
        _check_positive("bandwidth", self.bandwidth, "median", "multiscale")
        _check_scale(self.scale)


@dataclass(frozen=True)
class Laplace:
    """exp(−|x−y| / bandwidth), with the Euclidean distance."""

    name: ClassVar[str] = "laplace"
    bandwidth: float | Literal["median"] = "median"
    scale: Scale | None = None

    def __post_init__(self) -> None:
        _check_positive("bandwidth", self.bandwidth, "median")
        _check_scale(self.scale)


@dataclass(frozen=True)
class Linear:
    """x·y. HSIC is then the sum of the squared covariances."""

    name: ClassVar[str] = "linear"
    scale: Scale | None = None

    def __post_init__(self) -> None:
        _check_scale(self.scale)


@dataclass(frozen=True)
class Polynomial:
    """(1 + x·y/d)^degree, for d columns."""

    name: ClassVar[str] = "polynomial"
    degree: int = 2
    scale: Scale | None = None

    def __post_init__(self) -> None:
        _check_positive("degree", self.degree, whole=True)
        _check_scale(self.scale)


@dataclass(frozen=True)
class Distance:
    """(|x| + |y| − |x−y|)/2. HSIC is then a quarter of the squared distance covariance."""

    name: ClassVar[str] = "distance"
    scale: Scale | None = None

    def __post_init__(self) -> None:
        _check_scale(self.scale)


@dataclass(frozen=True)
class Delta:
    """1 where two rows are equal, and 0 elsewhere."""

    name: ClassVar[str] = "delta"


@dataclass(frozen=True)
class Kernel:
    """Your own positive definite kernel: `function(a, b)` gives the len(a) × len(b) Gram tile."""

    name: ClassVar[str] = "custom"
    function: Callable[[Any, Any], Any]
    scale: Scale | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"Kernel takes a function of two arrays, not {self.function!r}.")
        _check_scale(self.scale)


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
