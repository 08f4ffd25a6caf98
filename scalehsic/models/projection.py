"""Fitted functions of a variable, and the pass that evaluates them on new rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalehsic.arrays import Floats, Mask, Rows, cut
from scalehsic.data import saved
from scalehsic.data.labels import Names
from scalehsic.data.source import Source, Table
from scalehsic.data.store import create_array
from scalehsic.engine.job import Job, State
from scalehsic.errors import InputError
from scalehsic.features.complete import Complete, cells
from scalehsic.features.moments import FLOPS
from scalehsic.features.points import Lazy
from scalehsic.features.views import FeatureMap, View
from scalehsic.kernels import maps
from scalehsic.kernels.gram import PANEL, Points, panels
from scalehsic.kernels.maps import STRIDE

_HELD = 2**23  # cells, or 64 MB. Larger landmarks stay on disk.
_STEP = 2**18  # the most rows scored at once, so that a long table gives blocks to share out


@dataclass(frozen=True)
class Projection:
    """scores = F(x) @ weights − origin, for rows with the columns that F was fitted on."""

    width: int  # how many columns the fitted table had
    used: NDArray[np.intp]  # those that were not empty: the fields below cover only these
    names: list[str] | None
    levels: dict[int, list[str]]  # of the categorical columns
    map: FeatureMap
    weights: Floats  # rank × components
    origin: Floats

    @classmethod
    def of(
        cls, job: Job, source: Source, view: View, weights: Floats, mean: Floats
    ) -> "Projection":
        """From a fitted view. `mean` is that of its features, and centres the scores."""
        variable, features = view.variable, view.features
        if isinstance(features, maps.Landmarks):
            features = replace(features, points=_kept(job, features.points))
        width, used = source.shape[1], np.sort(variable.order)
        order = np.searchsorted(used, variable.order)
        fitted = FeatureMap(variable.form.kernel, order, variable.scaler, features)
        source = source.select(columns=used)
        names = None if source.table.names is None else list(source.columns)
        levels = {j: list(source.levels(j)) for j in np.flatnonzero(source.categorical).tolist()}
        return cls(width, used, names, levels, fitted, weights, mean @ weights)

    @property
    def columns(self) -> Sequence[str]:
        return self.names or Names(str, self.used)

    @property
    def dual(self) -> Floats | None:
        """α, for which the scores are Σⱼ αⱼ k(zⱼ, x) plus a constant."""
        features = self.map.features
        return features.whitening.T @ self.weights if isinstance(features, maps.Landmarks) else None

    @property
    def coefficients(self) -> Floats | None:
        """For a linear map: columns × components, in the data's own units."""
        if not isinstance(self.map.features, maps.Coordinates) or len(self.map.scaler.knots):
            return None
        return self.weights / self.map.scaler.spread[:, None]

    def landmarks(self) -> Floats | None:
        """The landmark points, in the data's own units and order of columns."""
        features, scaler = self.map.features, self.map.scaler
        if not isinstance(features, maps.Landmarks):
            return None
        points: Floats = features.points[:, :] * scaler.spread + scaler.centre
        for j, knots in enumerate(scaler.knots):
            places = np.rint(points[:, j] * len(knots)).astype(np.intp) - 1
            points[:, j] = knots[places.clip(0, len(knots) - 1)]
        return points[:, np.argsort(self.map.order)]

    def match(self, source: Source) -> Source:
        """`source` with the fitted columns, in order, and with the fitted codes for its levels."""
        if self.names is not None and source.table.names is not None:
            # A column that was data when the model was fitted may look like an identifier here.
            usable = sorted({*source.positions, *source.table.aside} - source.table.faults.keys())
            source = source.widened().select(columns=usable)
            places = {name: j for j, name in enumerate(source.columns)}
            if lacking := [name for name in self.names if name not in places]:
                more = f", nor {len(lacking) - 1:,} more" if len(lacking) > 1 else ""
                raise InputError(
                    f"{source.name} has no column {lacking[0]!r}{more}, which the model was fitted "
                    "on. Columns are matched by name, and views by their order."
                )
            source = source.select(columns=[places[name] for name in self.names])
        elif source.shape[1] == self.width:
            source = source.select(columns=self.used)
        else:
            raise InputError(
                f"{source.name} has {source.shape[1]:,} columns, and the model was fitted on "
                f"{self.width:,}."
            )
        for j in sorted(self.levels.keys() ^ set(np.flatnonzero(source.categorical).tolist())):
            was, now = ("categories", "numbers") if j in self.levels else ("numbers", "categories")
            raise InputError(
                f"{source.name}: column {source.columns[j]!r} holds {now}, and held {was} when the "
                "model was fitted. Read both alike; categorical= marks numbers as codes."
            )
        if not self.levels:
            return source
        table = Table(_Recoded(source, self.levels), self.names, self.levels, labels=source.labels)
        return Source(source.name, table)


class _Recoded:
    """Reads a source with a model's codes for its levels. One that the model never saw gets −1."""

    dtype = np.dtype(np.float64)

    def __init__(self, source: Source, levels: dict[int, list[str]]) -> None:
        self.source, self.shape, self.codes = source, source.shape, {}
        self.chunks = (STRIDE, min(source.shape[1], PANEL)) if source.in_memory else source.chunks
        for j, known in levels.items():
            codes = {level: code for code, level in enumerate(known)}
            self.codes[j] = np.array([*(codes.get(name, -1) for name in source.levels(j)), np.nan])

    def __getitem__(self, key: tuple[slice, slice]) -> Floats:
        block = self.source.read(*key).copy()
        for column, j in zip(block.T, range(self.shape[1])[key[1]], strict=True):
            if j in self.codes:
                column[:] = self.codes[j][np.nan_to_num(column, nan=-1).astype(np.intp)]
        return block


def project(job: Job, pairs: Sequence[tuple[Projection, Source]], target: Any) -> None:
    """Write the scores of matched sources side by side, in a NumPy or zarr array with all rows.

    A row with a missing value gets NaN.
    """
    sources = [source for _, source in pairs]
    m, unit = sources[0].shape[0], getattr(target, "chunks", (STRIDE,))[0]
    width = max(min(source.shape[1], PANEL) for source in sources)
    step = max(1, min(cells(job) // width, _STEP) // STRIDE) * STRIDE
    height = -(-step // unit) * unit
    blocks = cut(m, height)
    cost = sum(_flops(projection) for projection, _ in pairs)
    job.expect(m * cost / FLOPS, blocks=len(blocks))
    if isinstance(target, np.ndarray):
        parts = job.collect("Projecting", partial(_scores, pairs, step), blocks)
        for rows, part in zip(blocks, parts, strict=True):
            target[rows] = part["scores"]
    else:
        job.run("Projecting", partial(_store, pairs, step, target), blocks)


class _Fresh:
    """Some rows of a matched source, scaled as they are read. It notes the ones with a gap."""

    def __init__(self, source: Source, fitted: FeatureMap) -> None:
        self.source, self.scaler = source.select(columns=fitted.order), fitted.scaler
        self.shape, self.gaps = source.shape, np.zeros(source.shape[0], bool)

    def __getitem__(self, key: tuple[Rows, slice]) -> Floats:
        block = self.scaler.apply(self.source.read(*key), key[1])
        missing: Mask = np.isnan(block)
        if missing.any():
            self.gaps[key[0]] |= missing.any(axis=1)
            block[missing] = 0
        return block


def _flops(projection: Projection) -> int:
    """The operations to score one row, where reading and scaling a value count as 400."""
    d, linear = len(projection.used), isinstance(projection.map.features, maps.Coordinates)
    return 400 * d + (0 if linear else projection.map.rank * (2 * d + 40))


def _scores(pairs: Sequence[tuple[Projection, Source]], step: int, rows: slice) -> State:
    runs = cut(rows, step)
    views = [np.vstack([_run(p, source.select(run)) for run in runs]) for p, source in pairs]
    return {"scores": np.hstack(views)}


def _run(projection: Projection, source: Source) -> Floats:
    table, everything = _Fresh(source, projection.map), slice(0, source.shape[0])
    wide = source.shape[1] > PANEL and projection.map.kernel.name != "custom"
    points = Lazy(table, everything) if wide else table[everything, slice(None)]
    scores = maps.along(projection.map.features, projection.weights, points) - projection.origin
    scores[table.gaps] = np.nan
    return scores


def _store(pairs: Sequence[tuple[Projection, Source]], step: int, target: Any, rows: slice) -> None:
    target[rows] = _scores(pairs, step, rows)["scores"]


def on_disk(source: Source) -> Points:
    """Landmark points that are read from a stored table as they are needed."""
    return Lazy(Complete(source, None), slice(0, source.shape[0]))


def _kept(job: Job, points: Points) -> Points:
    """A copy of landmark points that outlasts the job: an array, or a table if they are many."""
    if np.prod(points.shape) <= _HELD:
        return np.asarray(points[:, :])
    with job.output(None) as folder:
        chunks = points.shape[0], PANEL
        values = create_array(
            folder / "values", points.shape, "f8", chunks, compress=False, overwrite=True
        )
        for panel in panels(points.shape[1]):
            values[:, panel] = points[:, panel]
        return on_disk(saved.finish(folder, "landmarks", None))
