"""Each benchmark's slowdown on each node type: the table that a decision rests on."""

from collections.abc import Sequence

from mitigauge.report import wording
from mitigauge.report.families import HPC, OTHER, family_of
from mitigauge.report.table import Column, Row, Table
from mitigauge.report.view import Configuration, View, configuration_of
from mitigauge.stats.result import Comparison, Verdict

_MOST_ROWS, _MOST_COLUMNS = 12, 4
_URGENCY = [Verdict.SLOWER, Verdict.INCONCLUSIVE, Verdict.OK]

_Key = tuple[str, ...]


def matrix_table(view: View) -> Table:
    """The configurations are columns while they fit, and rows otherwise."""
    rows = [row for row in view.comparisons if not row.is_copy]
    in_order = sorted({configuration_of(row) for row in rows}, key=view.order_of)
    configs = list(map(view.label, in_order))
    cpus = sorted({row.cpu for row in rows}, key=view.node_type)
    across = len(cpus) * len(configs) <= _MOST_COLUMNS or len(configs) == 1
    columns = [(cpu, config) for cpu in cpus for config in (configs if across else [""])]
    cells: dict[_Key, dict[_Key, list[Comparison]]] = {}
    for row in rows:
        config = view.label(configuration_of(row))
        line, column = ((), config) if across else ((config,), "")
        cells.setdefault((row.benchmark, *line), {}).setdefault((row.cpu, column), []).append(row)
    shown = _chosen(view, cells)
    body = []
    for key in shown:
        found = [cells[key].get(column, []) for column in columns]
        tones = [min((r.verdict for r in own), key=_URGENCY.index, default="none") for own in found]
        texts = (
            _cell(view, own) or _absence(view, key[0], config or key[-1])
            for own, (_, config) in zip(found, columns, strict=True)
        )
        body.append(Row((*key, *texts), tones=("",) * len(key) + tuple(map(str, tones))))
    names = ["Benchmark"] if across else ["Benchmark", "Configuration"]
    names += [
        "\n".join(filter(None, [config, cpu and f"on {view.node_type(cpu)}"])) or "Slowdown"
        for cpu, config in columns
    ]
    limit, rest = wording.tolerance(view.result.tolerance), len(cells) - len(shown)
    return Table(
        f"Extra time against {view.result.baseline}, with 95% intervals{view.mark}",
        tuple(map(Column, names)),
        tuple(body),
        (
            f"Slower: the whole interval is above the {limit} tolerance. Ok: it is all below."
            + f" The report's sections have {wording.count(rest, 'more row')}." * (rest > 0),
        ),
    )


def _chosen(view: View, cells: dict[_Key, dict[_Key, list[Comparison]]]) -> list[_Key]:
    """The site's applications come first. Of too many rows, the worst one always stays."""
    weighed = {each.benchmark for each in view.site.workload} if view.site else set()

    def is_ours(key: _Key) -> bool:
        return key[0] not in weighed and family_of(key[0]) not in (HPC, OTHER)

    def urgency(key: _Key) -> tuple[int, float]:
        own = (row for found in cells[key].values() for row in found)
        return min((_URGENCY.index(row.verdict), -row.slowdown) for row in own)

    ranked = sorted(cells, key=urgency)
    kept = {*ranked[:1], *sorted(ranked[1:], key=is_ours)[: _MOST_ROWS - 1]}
    return sorted((key for key in cells if key in kept), key=is_ours)


def _cell(view: View, rows: Sequence[Comparison]) -> str:
    """Several rows differ in their sizes or states, which the full table names."""
    lines = []
    for row in rows:
        ends = wording.interval(row.interval) if row.interval else "no interval"
        emulated = ", emulated" * (row.emulated and not view.all_emulated)
        lines.append(f"{wording.percent(row.slowdown)} ({ends}) {row.verdict.value}{emulated}")
    return "\n".join(lines)


def _absence(view: View, benchmark: str, label: str) -> str:
    for each in view.result.left_out:
        config = Configuration(each.kernel, each.configuration)
        # A metric is left out with the benchmark whose runs would give it.
        is_named = {benchmark, benchmark.rpartition(".")[0]}.intersection(each.benchmarks)
        if is_named and view.label(config) == label:
            return "left out"
    return "not measured"
