"""Refusing a test of chosen data against what chose it.

Twenty genes picked for their dependence on a label depend on it in the sample whether or not
they do in the population, so the p-value of that test means nothing.
"""

import os
from dataclasses import dataclass
from itertools import permutations

from scalehsic.data.conditions import Where
from scalehsic.workflow.steps import Reference, Workflow


@dataclass(frozen=True)
class _Columns:
    """Some columns of one table, under whatever name the workflow gives them."""

    table: tuple[object, ...]
    only: frozenset[str] | None = None
    dropped: frozenset[str] = frozenset()
    where: Where = ()

    def overlaps(self, other: "_Columns") -> bool:
        if self.table != other.table or any(a.excludes(b) for a in self.where for b in other.where):
            return False
        named = [side.only for side in (self, other) if side.only is not None]
        return not named or bool(frozenset.intersection(*named) - self.dropped - other.dropped)


@dataclass(frozen=True)
class _Lineage:
    """Where a step's data comes from."""

    holds: frozenset[_Columns]
    chosen: frozenset[tuple[str, _Columns]] = frozenset()  # a step that chose it, and its target


def _names(picks: object) -> frozenset[str]:
    return frozenset(map(str, picks if isinstance(picks, list | tuple) else [picks]))


def _meet(some: frozenset[_Columns], others: frozenset[_Columns]) -> bool:
    return any(one.overlaps(other) for one in some for other in others)


def refuse_circular_tests(workflow: Workflow) -> None:
    outputs: dict[str, _Lineage] = {}
    fitted: dict[str, list[_Lineage]] = {}

    def trace(reference: Reference) -> _Lineage:
        only = reference.columns and _names(reference.columns)
        if reference.kind == "step":
            found = outputs[reference.name]
            whole = _Columns((reference.name,))
            if only and found.holds == {whole}:
                return _Lineage(frozenset({_Columns(whole.table, only)}), found.chosen)
            return found
        given = workflow.inputs[reference.name]
        options = given.options
        table = *map(os.path.realpath, given.paths), options.get("variable")
        only = only or (_names(options["columns"]) if options.get("columns") else None)
        dropped = _names(options.get("drop") or [])
        return _Lineage(frozenset({_Columns(table, only, dropped, reference.where)}))

    for name, step in workflow.steps.items():
        sides = [(k, r, trace(r)) for k, r in step.references() if k in ("x", "y", "views")]
        chosen = frozenset(entry for _, _, lineage in sides for entry in lineage.chosen)
        # `rows` is the mark of whatever gives a p-value or an interval.
        if chosen and "rows" in step.task.parameters:
            for (key, first, one), (_, second, other) in permutations(dict.fromkeys(sides), 2):
                for chooser, target in one.chosen:
                    if _meet(frozenset({target}), other.holds):
                        raise step.section.error(
                            key,
                            f"{first.name}.data was chosen by step {chooser!r} for its dependence "
                            f"on {second.name}, so a test between the two is invalid: it would "
                            "find dependence in pure noise. Test against another variable, or "
                            "on rows that played no part in the choice.",
                        )
        fitted[name] = traced = [lineage for _, _, lineage in sides]
        holds = traced[0].holds if traced else frozenset({_Columns((name,))})
        if step.task.chooses:
            looked = traced[1:] if "y" in step.task.parameters else traced
            chosen |= {(name, columns) for lineage in looked for columns in lineage.holds}
        model = step.data.get("model")
        if isinstance(model, Reference) and model.kind == "model":
            seen = fitted[model.name]
            if any(_meet(holds, lineage.holds) for lineage in seen):  # applied to its own rows
                others = [lineage for lineage in seen if not _meet(holds, lineage.holds)]
                chosen |= {(model.name, columns) for other in others for columns in other.holds}
        outputs[name] = _Lineage(holds, chosen)
