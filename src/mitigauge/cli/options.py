"""Defines the options that say what a campaign measures, for the commands that plan one."""

import argparse
import os

from mitigauge.campaign.planning import RunOptions

_MOST_BOOTS = 1000


def add_site(parser: argparse.ArgumentParser, without: str = "") -> None:
    parser.add_argument(
        "--site",
        metavar="S",
        default=os.environ.get("MITIGAUGE_SITE") or None,
        required=not without and not os.environ.get("MITIGAUGE_SITE"),
        help="; ".join(
            filter(None, ["a name in site/, a path, or lab (or MITIGAUGE_SITE)", without])
        ),
    )


def add_plan_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--protocol", metavar="P", help="smoke, quick or paper (default: the site's, else quick)")
    add(
        "--benchmark",
        "--suite",
        action="append",
        default=[],
        metavar="B",
        help="a benchmark, check, suite or prefix, or all; repeatable "
        "(default: the site's, else the paper's six)",
    )
    add(
        "--configuration",
        action="append",
        default=[],
        metavar="C",
        help="repeatable (default: the site's, else the paper's five)",
    )
    add("--boots", type=_boots, metavar="N", help="rounds of fresh boots (default: 5)")
    add("--attribute", action="store_true", help="measure each of production's mitigations' share")


def run_options(arguments: argparse.Namespace) -> RunOptions:
    return RunOptions(
        site=arguments.site,
        protocol=arguments.protocol,
        benchmarks=words(arguments.benchmark),
        configurations=words(arguments.configuration),
        rounds=arguments.boots,
        attribute=arguments.attribute,
    )


def words(given: list[str]) -> tuple[str, ...]:
    """Split the values of a repeatable option at commas and spaces."""
    return tuple(word for text in given for word in text.replace(",", " ").split())


def _boots(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= _MOST_BOOTS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to {_MOST_BOOTS}")
    return int(text)
