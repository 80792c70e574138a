"""mitigauge export: prints every counted run as CSV."""

import argparse
import sys

from mitigauge.cli.sources import add_sources, read_sources, warn_of_gaps
from mitigauge.store.csv.writer import csv_chunks
from mitigauge.store.gaps import with_gaps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)


def run(arguments: argparse.Namespace) -> int:
    study = read_sources(arguments)
    gaps = warn_of_gaps(study)
    for text in study.lost:
        print(f"mitigauge: warning: {text}", file=sys.stderr)
    sys.stdout.buffer.writelines(csv_chunks(with_gaps(study)))
    return gaps
