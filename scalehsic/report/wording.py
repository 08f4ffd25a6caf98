"""The sentences that results about whole variables share."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from scalehsic import specs

ROWS = {"independent": "independent rows", "series": "a series"}


def rows_used(m: int, dropped: int, empty_columns: int) -> tuple[str, str]:
    notes = [f"{dropped:,} more left out for missing values"] if dropped else []
    notes += [f"empty columns left out: {empty_columns:,}"] if empty_columns else []
    return "rows", f"{m:,}" + (f" ({'; '.join(notes)})" if notes else "")


def kernels_used(kernels: Sequence[specs.AnyKernel]) -> tuple[str, str]:
    def one(kernel: specs.AnyKernel) -> str:
        settings = [
            f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
            for name in ("bandwidth", "degree", "scale")
            if (value := getattr(kernel, name, None)) is not None
        ]
        return kernel.name + (f" ({', '.join(settings)})" if settings else "")

    return "kernels", "; ".join(map(one, kernels))


def method_used(method: str, ranks: Sequence[int] | None, error: float) -> tuple[str, str]:
    if method == "exact" or not ranks:
        return "method", method
    bound = "standard error" if "fourier" in method else "error at most"
    return "method", f"{method}, ranks {' and '.join(map(str, ranks))}, {bound} {error:.2g}"


def error_warning(statistic: float, error: float) -> list[str]:
    if error <= max(0.1 * abs(statistic), 1e-12):
        return []
    return [
        f"The approximation error ({error:.2g}) is large beside the statistic ({statistic:.2g}). "
        "Raise the rank, or use the exact method, if you need the statistic's value."
    ]


def pvalue_text(log10_pvalue: float) -> str:
    """Also for p-values that are too small for a float."""
    if log10_pvalue > -300:
        return f"{10**log10_pvalue:.3g}"
    return f"1e{math.ceil(log10_pvalue)}"


def verdict(log10_pvalue: float, claim: str) -> str:
    found = "Evidence" if 10**log10_pvalue <= 0.05 else "No evidence at the 5% level"
    return f"{found} that {claim}: p = {pvalue_text(log10_pvalue)}."


def given_clause(given: Sequence[str]) -> str:
    """Words to follow "dependent", such as " given depth and batch"."""
    if len(given) > 2:
        return f" given {len(given):,} covariates"
    return f" given {' and '.join(given)}" if given else ""


def conditions(given: Sequence[str], units: int | None, copies: int) -> list[tuple[str, str]]:
    """Rows of a summary for what a test knew of the rows, if anything."""
    rows = [("given", ", ".join(given))] if given else []
    rows += [("units", f"{units:,}, which alone count as independent")] if units else []
    return rows + [("copies", f"{copies:,} rows repeat others, and count once")] * bool(copies)


def lags_text(lags: Sequence[int]) -> str:
    run = len(lags) > 2 and lags[-1] - lags[0] == len(lags) - 1
    listed = f"{lags[0]} to {lags[-1]}" if run else ", ".join(map(str, lags))
    return f"{listed}; at a positive lag, a leads b"


def left_out(reasons: Iterable[str]) -> list[tuple[str, str]]:
    """A row of a summary that counts the columns left out for each reason, if any were."""
    counts = sorted(Counter(why for why in reasons if why).items())
    return [("left out", "; ".join(f"{n:,} {why}" for why, n in counts))] * bool(counts)
