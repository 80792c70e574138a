"""mitigauge list: lists the benchmarks, configurations and protocols."""

import argparse
import json
import textwrap

from mitigauge.cli.options import add_site
from mitigauge.harness.catalogue import catalogue
from mitigauge.settings.configurations import recipes
from mitigauge.settings.protocols import protocols
from mitigauge.settings.site import load_site


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_site(parser, "adds its applications and configurations")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run(arguments: argparse.Namespace) -> int:
    site = load_site(arguments.site)
    checks = catalogue(site)
    configurations = [
        {
            "name": name,
            **each.model_dump(include={"description", "paper", "pti", "retpoline", "microcode"}),
        }
        for name, each in recipes(site).items()
    ]
    sizes = [{"name": name, **each.model_dump()} for name, each in protocols().items()]
    if arguments.json:
        benchmarks = [
            {
                "name": name,
                "check": check.name,
                "suite": check.suite,
                "description": check.description,
            }
            for check in checks
            for name in check.judged
        ]
        listed = {"benchmarks": benchmarks, "configurations": configurations, "protocols": sizes}
        print(json.dumps(listed, indent=2))
        return 0
    for suite in dict.fromkeys(check.suite for check in checks):
        print(f"Benchmarks of suite {suite}")
        for check in (check for check in checks if check.suite == suite):
            _row(check.name, check.description)
            if check.judged != [check.name]:
                _row("", ", ".join(check.judged))
        print()
    print("Configurations")
    for each in configurations:
        _row(each["name"], each["description"] + (f" ({each['paper']})" if each["paper"] else ""))
    print("\nProtocols")
    for each in sizes:
        _row(each["name"], each["description"])
    return 0


def _row(name: str, text: str) -> None:
    print(
        textwrap.fill(text or " ", 80, initial_indent=f"  {name:<24} ", subsequent_indent=" " * 27)
    )
