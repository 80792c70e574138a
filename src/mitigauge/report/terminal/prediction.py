"""Prints the tables of `mitigauge predict`."""

import os

from rich.console import Console

from mitigauge.predict.result import Forecast, Prediction
from mitigauge.report import wording
from mitigauge.report.table import Row, Table, make_table
from mitigauge.report.terminal.console import print_paragraphs, print_table

_TERMS = {
    "syscalls": ">Calls",
    "kernel_work": ">Kernel work",
    "page_faults": ">Faults",
    "context_switches": ">Switches",
    "tlb_refill": ">TLB",
    "compute": ">Compute",
}


def print_forecast(forecast: Forecast) -> None:
    console = Console()
    print_table(console, _slowdowns(forecast))
    print_table(console, _causes(forecast))
    print_paragraphs(console, [f"Warning: {note.text}" for note in forecast.warnings])


def _slowdowns(forecast: Forecast) -> Table:
    rows = [
        Row(
            (
                _label(each, forecast),
                wording.interval(each.interval),
                wording.percent(each.slowdown),
                wording.percent(each.worst_case),
            ),
            notes=tuple(note.text for note in each.warnings),
        )
        for each in forecast.predictions
    ]
    program = os.path.basename(forecast.command[0])
    baseline = wording.listing(each.baseline for each in forecast.predictions)
    return make_table(
        f"Predicted slowdown of {program} against {baseline}, experimental{_mark(forecast)}",
        ["Configuration", ">Likely range", ">Low estimate", ">Worst case"],
        rows,
        [
            "An experimental model gave these; the application was not timed in these boots. Go by "
            "the range, which covers the noise between boots and the model's uncertainty. The "
            "single estimate is known to be too low. Worst case: for random memory access, as in "
            "a large hash table."
        ],
    )


def _causes(forecast: Forecast) -> Table:
    rows = [
        Row((_label(each, forecast), *(wording.percent(each.terms[name]) for name in _TERMS)))
        for each in forecast.predictions
    ]
    headings = ["Configuration", *_TERMS.values()]
    return make_table(f"Where it comes from{_mark(forecast)}", headings, rows)


def _label(prediction: Prediction, forecast: Forecast) -> str:
    label = prediction.configuration
    if prediction.kernel and len({each.kernel for each in forecast.predictions}) > 1:
        label = f"{prediction.kernel}/{label}"
    if len({each.cpu for each in forecast.predictions}) > 1:
        label += f" on {prediction.cpu}"
    return label


def _mark(forecast: Forecast) -> str:
    return " (emulated timings)" if forecast.emulated else ""
