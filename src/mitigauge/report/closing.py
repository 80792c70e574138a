"""Ends a campaign: prints its table, and writes the report into its folder."""

import sys
from pathlib import Path

from mitigauge.errors import InputError
from mitigauge.report.page import write_report
from mitigauge.report.terminal.verdicts import print_summary
from mitigauge.stats.compare import compare_study
from mitigauge.store.sources import load


def close_campaign(folder: Path) -> int:
    try:
        study = load([folder])
        result = compare_study(study)
        print_summary(study, result)
        sys.stdout.flush()
        print(f"Report: {write_report(study, result, folder)}", file=sys.stderr)
    except (InputError, OSError) as error:
        print(f"mitigauge: there is no report: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(close_campaign(Path(sys.argv[1])))
