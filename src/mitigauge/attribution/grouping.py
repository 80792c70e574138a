"""Divides the total cost into parts, by the state that each switch gave, with no overlap."""

from collections.abc import Iterable, Iterator, Mapping

from mitigauge.attribution.switches import Effect, effect, kind_of, read
from mitigauge.node.schema import State
from mitigauge.settings.mitigations import ALL_OFF, families, switched_boots, without
from mitigauge.store.findings import AttributionNote, Findings, Part

_MOST_IN_A_TITLE = 3


class Grouping:
    def __init__(self, production: State, seen: Mapping[str, State]):
        """Start from production's state, and the state `seen` in each boot tried so far."""
        self._production, self._readings = production, read(production)
        self._on = [name for name, reading in self._readings.items() if reading.is_on]
        self._effects = {b: effect(production, seen[b]) for b in switched_boots() if b in seen}

    def next_boot(self) -> str | None:
        """Return the boot to try next, or None when the parts are known."""
        if ALL_OFF not in self._effects:
            return ALL_OFF
        movable = self._effects[ALL_OFF].off
        wanted = [without(name) for name in movable if self._readings[name].mitigation.off]
        counted, others = self._choose()
        unresolved = set(movable).difference(*(self._effects[boot].off for boot in counted))
        for boot, holder in others.items():
            unresolved.update(() if holder else self._effects[boot].off)
        for family, members in families().items():
            if len(set(members).intersection(movable)) > 1 and unresolved.intersection(members):
                wanted.append(without(family))
        return next((boot for boot in wanted if boot not in self._effects), None)

    def findings(self) -> Findings:
        counted, others = self._choose()
        parts = []
        for boot in sorted(counted, key=lambda boot: self._on.index(self._effects[boot].off[0])):
            parts += [self._part(boot)]
            parts += [self._part(b, False, boot) for b, holder in others.items() if holder == boot]
        parts += [self._part(boot, False) for boot, holder in others.items() if not holder]
        return Findings(
            production=kind_of(self._production),
            total=self._part(ALL_OFF).model_copy(update={"title": "All together"}),
            parts=tuple(parts),
            notes=(*self._of_mitigations(parts), *self._of_parts(parts)),
        )

    def _works(self, boot: str) -> bool:
        """Say whether the boot spares the work that it is named for."""
        found, name = self._effects[boot], boot.removeprefix(without(""))
        return not found.carried_on_by and bool({*families().get(name, [name])} & {*found.off})

    def _choose(self) -> tuple[list[str], dict[str, str | None]]:
        """Return the boots that count in the sum, and the others with the one that holds each."""
        effects = {
            b: found for b, found in self._effects.items() if b != ALL_OFF and self._works(b)
        }
        counted: list[str] = []
        others: dict[str, str | None] = {}
        for boot in sorted(effects, key=lambda b: (-len(effects[b].off), -len(effects[b].altered))):
            own = effects[boot]
            if any(effects[earlier] == own for earlier in (*counted, *others)):
                continue
            if any(own.touched & effects[earlier].touched for earlier in counted):
                others[boot] = next((b for b in counted if effects[b].holds(own)), None)
            else:
                counted.append(boot)
        return counted, others

    def _titles(self, names: Iterable[str]) -> list[str]:
        known = self._readings
        return [known[name].mitigation.title if name in known else name for name in names]

    def _listed(self, names: Iterable[str]) -> str:
        *most, last = self._titles(names)
        return " and ".join(filter(None, [", ".join(most), last]))

    def _part(self, boot: str, counted: bool = True, within: str | None = None) -> Part:
        found = self._effects[boot]
        titles = self._titles(sorted(found.off, key=lambda name: without(name) != boot))
        if len(titles) > _MOST_IN_A_TITLE:
            titles[1:] = [f"{len(titles) - 1} more"]
        return Part(
            configuration=boot,
            title=" + ".join(titles),
            arguments=switched_boots()[boot],
            mitigations=found.off,
            cves=found.cves,
            counted=counted,
            within=within,
        )

    def _of_mitigations(self, parts: list[Part]) -> Iterator[AttributionNote]:
        for name in self._on:
            reading = self._readings[name]
            subject = f"{reading.mitigation.title} ({reading.says})"
            holder = next((p for p in parts if p.counted and name in p.mitigations), None)
            if name not in self._effects[ALL_OFF].off:
                kind = "locked" if "(locked)" in reading.says else "stays_on"
                why = "is locked on by firmware" if kind == "locked" else "stays on with all off"
                yield _note(kind, name, f"{subject} {why}. Its cost is in no figure here.")
            elif not holder and reading.is_known:
                text = f"No boot disables {subject} separately, so its cost is unexplained."
                yield _note("not_separated", name, text)
            if not reading.is_known:
                text = f"{subject} is on, and mitigauge knows neither its switch nor its CVEs."
                if name in self._effects[ALL_OFF].off:
                    place = f"that of {holder.title}" if holder else "the unexplained part"
                    text += f" Its cost is in {place}."
                yield _note("unknown", name, text)
        if vulnerable := [n for n in self._on if self._readings[n].says.startswith("Vulnerable")]:
            text = (
                f"Even in production the kernel says Vulnerable of {self._listed(vulnerable)}, "
                "although it does the work."
            )
            yield AttributionNote(kind="vulnerable", mitigations=tuple(vulnerable), text=text)

    def _of_parts(self, parts: list[Part]) -> Iterator[AttributionNote]:
        for part in parts:
            found, names = self._effects[part.configuration], part.mitigations
            if len(names) > 1:
                yield AttributionNote(
                    kind="grouped", mitigations=names, text=self._why_grouped(part, found)
                )
            for name, says in found.altered.items():
                text = (
                    f"Without {part.title}, {self._listed([name])} changes to: {says}. "
                    "The cost includes that change."
                )
                yield _note("altered", name, text)
            if not part.counted and not part.within:
                text = f"{part.title} overlaps another part, so it is left out of the sum."
                yield AttributionNote(kind="overlaps", mitigations=names, text=text)

    def _why_grouped(self, part: Part, found: Effect) -> str:
        tried = [without(name) for name in found.off if without(name) in self._effects]
        idle = [word for boot in tried if not self._works(boot) for word in switched_boots()[boot]]
        if part.configuration in tried:
            text = f"{' '.join(part.arguments)} switches off {self._listed(found.off)} together."
        else:
            text = f"{self._listed(found.off)} share a mechanism, so they are disabled together."
        return text + (f" Alone, {' or '.join(idle)} leaves the work on." if idle else "")


def _note(kind: str, name: str, text: str) -> AttributionNote:
    return AttributionNote(kind=kind, mitigations=(name,), text=text)
