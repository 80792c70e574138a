"""Opens a new campaign or an earlier one, and readies all that can be before a node is touched."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

from mitigauge.attribution.nodes import require_boots
from mitigauge.errors import InputError
from mitigauge.harness import Skipped, supplies
from mitigauge.harness.catalogue import Entry, catalogue
from mitigauge.plan.checks import Check, choose
from mitigauge.plan.draft import Wishes, draft, site_nodes
from mitigauge.plan.folder import Folder, default_output, holds_campaign, read_plan
from mitigauge.settings.site import load_site
from mitigauge.settings.values import fold_nodes


@dataclass(frozen=True)
class Campaign:
    folder: Folder
    site_file: str | None
    #: The checks that have a benchmark in the plan.
    entries: list[Entry]
    is_resumed: bool
    #: Of a flash: the side being measured.
    side: str = ""

    @property
    def checks(self) -> list[Check]:
        return [entry.check for entry in self.entries]

    def supply(self) -> None:
        for entry in self.entries:
            with contextlib.suppress(Skipped):
                supplies.supply(self.folder, entry)


def begin(wishes: Wishes, output: Path | None, side: str) -> Campaign:
    site = load_site(wishes.site)
    path = output or default_output(site)
    if holds_campaign(path):
        raise InputError(
            f"{path} already holds a campaign. Finish it with --resume {path}, "
            "or give a new --output."
        )
    if side == "after":
        raise InputError(
            "--flash after needs the campaign that measured before. Give its folder with --resume."
        )
    entries = catalogue(site, wishes.check_files)
    own = [entry.check.name for entry in entries if str(entry.file) in wishes.check_files]
    words = wishes.benchmarks or own or site.benchmarks
    plan = draft(site, wishes, choose([entry.check for entry in entries], words))
    opened = Campaign(Folder(path, site, plan), plan.site_file, entries, False, side)
    return _narrowed(opened)


def resume(path: Path, site_file: str | None, side: str, again: Wishes | None = None) -> Campaign:
    """With the site file as it is now, so that a mended one takes effect."""
    plan = read_plan(path)
    site_file = site_file or plan.site_file
    if (
        site_file not in (None, "lab")
        and site_file == plan.site_file
        and not Path(site_file).exists()
    ):
        site_file = str(path / "site.toml")
    if site_file and Path(site_file).is_file():
        site_file = str(Path(site_file).absolute())
    site = load_site(site_file)
    if unlike_nodes := sorted(set(plan.nodes) - set(site_nodes(site))):
        here = f"site {site.name}" if not site.is_local else "this machine"
        raise InputError(
            f"{path} measures {fold_nodes(unlike_nodes)}, which is not {here} or part of it. "
            "Resume it on the machine, or with the site, that it was begun with."
        )
    if plan.attribute:
        require_boots(site, site_file)
    folder = Folder(path, site, plan)
    if plan.design == "flash":
        side = side or (folder.events("side") or [{"side": "before"}])[-1]["side"]
        if side == "before" and folder.references("after"):
            raise InputError(f"{path} has gone on to after, and an update goes one way.")
    elif side:
        raise InputError(f"{path} was not begun with --flash before. Give a new --output.")
    entries = catalogue(site, plan.check_files)
    checks = [entry.check for entry in entries]
    choose(checks, plan.benchmarks)
    if again and (
        again.protocol not in (None, plan.protocol)
        or again.rounds not in (None, plan.rounds)
        or (again.benchmarks and tuple(choose(checks, again.benchmarks)) != plan.benchmarks)
    ):
        raise InputError(f"{path} was begun with other options: {plan.command}\n  Use the same.")
    return _narrowed(Campaign(folder, site_file, entries, True, side))


def _narrowed(campaign: Campaign) -> Campaign:
    wanted = set(campaign.folder.plan.benchmarks)
    return replace(
        campaign, entries=[e for e in campaign.entries if wanted & set(e.check.variants)]
    )
