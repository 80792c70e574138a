"""The programs' commands, and the made-up files that they work on."""

import json
import random
import subprocess
import tomllib
from pathlib import Path

from time_each import calibration

from mitigauge.campaign import staging
from mitigauge.harness.catalogue import catalogue
from mitigauge.settings.applications import Application
from mitigauge.settings.site import Site

HERE = Path(__file__).resolve().parent
_FILES = 1000


def prepare(folder: Path, listing: Path, scale: int, seen_as: Path) -> dict:
    """Fills a folder with all that the timing needs. `seen_as` is its path when it is used."""
    _make_inputs(folder / "data", scale)
    plan = {"programs": _commands(listing, seen_as / "data", scale)}
    plan["applications"] = {
        name: Application(command=command, success="^").model_dump()
        for name, command in plan["programs"].items()
    }
    plan["calibration"] = calibration(scale)
    (folder / "plan.json").write_text(json.dumps(plan))
    checks = {check for check, _, _ in plan["calibration"].values()}
    for check in (each for each in catalogue(Site()) if each.name in checks):
        source = staging.copy_program(check, folder).parent
        staging.build(check, folder)
    source.rename(folder / "micro")
    return plan


def _commands(listing: Path, data: Path, scale: int) -> dict[str, list[str]]:
    return {
        name: [
            word.removesuffix("*").replace("{data}", str(data))
            for word in words
            for _ in range(scale if word.endswith("*") else 1)
        ]
        for name, words in tomllib.loads(listing.read_text()).items()
    }


def _make_inputs(data: Path, scale: int) -> None:
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 9))) for _ in range(4000)]

    def text(lines: int) -> str:
        return "".join(" ".join(chance.choices(words, k=8)) + "\n" for _ in range(lines))

    for number in range(_FILES):
        path = data / "tree" / f"{number % 50}" / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text(chance.randint(5, 80)))
    (data / "text").write_text(text(12_000))
    unit = (HERE / "unit.c").read_text()
    copies = (unit.replace("tally", f"tally_{number}") for number in range(scale))
    (data / "unit.c").write_text("".join(copies))
    rows = (
        f"INSERT INTO rows VALUES ({n}, '{chance.choice(words)}');\n" for n in range(250 * scale)
    )
    (data / "rows.sql").write_text((HERE / "table.sql").read_text() + "".join(rows))
    (data / "pipelines.sh").write_text((HERE / "pipeline.sh").read_text() * 3 * scale)
    git = ["git", f"--git-dir={data}/history", f"--work-tree={data}/tree"]
    git += ["-c", "user.name=mitigauge", "-c", "user.email=mitigauge@localhost", "-c", "gc.auto=0"]
    for step in ("init -q", "add .", "commit -qm tree", "config --unset core.worktree"):
        subprocess.run([*git, *step.split()], check=True)
