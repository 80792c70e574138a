"""The page-fracturing experiment: what each flush costs the walk after it, and what that shows."""

from mitigauge.report import wording
from mitigauge.report.table import Row, Table, make_table
from mitigauge.report.view import Configuration, View, configuration_of
from mitigauge.store.records import nodes_of

PAGES = {"4k": "4 KiB pages", "huge": "huge pages"}
_FLUSHES = {"none": ">No flush", "page": ">One-page flush", "full": ">Full flush"}


def tlb_tables(view: View, benchmarks: list[str]) -> list[Table]:
    return [_net_table(view, benchmarks), _fracturing_table(view)]


def _net_table(view: View, benchmarks: list[str]) -> Table:
    walks: dict[tuple[Configuration, str, str], dict[str, str]] = {}
    for timing, (measurement, run) in view.fastest_runs(benchmarks).items():
        variant = measurement["parameters"]
        if {"flush", "pages", "net_ns_per_pass"} <= {*variant, *run}:
            row = walks.setdefault((configuration_of(timing), timing.group, variant["pages"]), {})
            net = run["net_ns_per_pass"]
            row[variant["flush"]] = f"{net:,.0f} ns" if net > 0 else "lost in noise"
    rows = [
        Row(
            (
                view.label(config) + (f" ({group})" if group else ""),
                PAGES.get(pages, pages),
                *(walks[config, group, pages].get(flush, "not measured") for flush in _FLUSHES),
            )
        )
        for config, group, pages in sorted(walks, key=lambda key: (view.order_of(key[0]), key))
    ]
    return make_table(
        f"One walk, net of the flush before it{view.mark}",
        ["Configuration", "Memory", *_FLUSHES.values()],
        rows,
        [
            "From each variant's fastest run, less the same flushes with no walk. It is a small "
            "difference of two large times, and so is rough. The slowdowns in the figure below "
            "include the flushes."
        ],
    )


def _fracturing_table(view: View) -> Table:
    findings: dict[tuple[Configuration, str, str, str], list[str]] = {}
    for record in view.study.records:
        for measurement in record["measurements"]:
            facts = measurement["facts"]
            ours = measurement["benchmark"].startswith("tlb_flush")
            if ours and "fracturing" in facts and record["status"] != "wrong_state":
                shown = {True: "yes", False: "no", None: "cannot tell"}[facts["fracturing"]]
                granted = wording.value(facts.get("huge_pages_granted"))
                finding = (
                    configuration_of(record),
                    granted,
                    shown,
                    facts.get("fracturing_reason") or "",
                )
                findings.setdefault(finding, []).extend(nodes_of(measurement))
    rows = [
        Row((view.label(key[0]), *key[1:], wording.node_list(findings[key])))
        for key in sorted(findings, key=lambda key: (view.order_of(key[0]), key))
    ]
    return make_table(
        f"Do the nodes fracture pages?{view.mark}",
        ["Configuration", "Huge pages granted", "Fracturing", "Why", "Nodes"],
        rows,
        ["From separate trials that interleave all six variants, and so are less noisy."],
    )
