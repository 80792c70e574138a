"""The bare command, `reframe -r`: a session of one round, inside the user's own ReFrame."""

import contextlib
import subprocess
import sys
import traceback
from functools import cache
from pathlib import Path

from reframe.core.exceptions import ForceExitError
from reframe.core.runtime import runtime

from mitigauge.campaign.architectures import note_architectures
from mitigauge.campaign.checks import Check, choose, chosen_from, whole_names
from mitigauge.campaign.estimate import estimate
from mitigauge.campaign.opening import Campaign
from mitigauge.campaign.session import Session
from mitigauge.campaign.step import BootStep, placed
from mitigauge.errors import InputError, MeasurementError, MitigaugeError
from mitigauge.harness import context, internals
from mitigauge.harness.catalogue import catalogue
from mitigauge.report.terminal.progress import Progress


class BareCommand:
    def __init__(self) -> None:
        self._folder, self._words = context.folder(), context.run_options().benchmarks
        self._session: Session | None = None
        self._held = contextlib.ExitStack()
        self.exit_code = 0
        shipped = catalogue(self._folder.site)
        self._offered = {check.name: check for check in shipped}
        self._exact = whole_names(shipped)
        self._options = options = internals.options()
        files = {Path(path).name for path in runtime().get_option("general/0/check_search_path")}
        is_filtered = options.names or options.tags or options.list_tags
        #: The shipped checks that run only if they are among the site's benchmarks.
        self._unnamed = {c.name for c in shipped if not (is_filtered or c.file.name in files)}
        if not is_filtered:  # Naming checks/application.py asks for the site's own.
            site = self._folder.site
            self._unnamed |= site.applications.keys() - site.application.keys()
        if options.run:
            internals.at_end(self._close)

    def benchmarks(self, check: Check) -> list[str]:
        """Those of a check that are asked for."""
        offered = self._offered.setdefault(check.name, check)
        offered.variants.update(check.variants)
        if self._words or (check.name in self._unnamed and check.file.name == offered.file.name):
            return chosen_from(check, self._words or self._folder.site.benchmarks, self._exact)
        return list(check.variants)

    def step(
        self, check: Check, label: str, group: list[str], names: list[str] | None = None
    ) -> BootStep:
        """What one case is to measure."""
        folder, names = self._folder, names or self.benchmarks(check)
        step = BootStep(round=folder.plan.rounds, label=label, units=placed(check, [group]))
        if self._options.dry_run:
            return step.on(group, names)
        session = self.session()
        if new := [name for name in names if name not in folder.plan.benchmarks]:
            more = {"benchmarks": (*folder.plan.benchmarks, *new)}
            folder.save(folder.plan.model_copy(update=more))
        step = step.on(session.nodes_for(label, group), names)
        session.expect(step)
        return step

    def session(self) -> Session:
        """It opens with the first case, since listing the checks must touch nothing."""
        if self._session is None:
            folder, progress = self._folder, Progress(may_redraw=False)
            try:
                checks = list(self._offered.values())
                chosen = choose(checks, self._words or folder.site.benchmarks)
                one_round = folder.plan.model_copy(update={"benchmarks": chosen, "rounds": 1})
                seconds = estimate(folder.site, one_round, checks).total_seconds
                session = Session(Campaign(folder, folder.plan.site_file), progress, seconds)
                self._session = self._held.enter_context(session)
                session.take_nodes()
                note_architectures(folder, session.found.states)
            except (MitigaugeError, OSError) as error:
                self.fail(error)
                internals.exit_now(self._close())
            progress.stage(f"Measuring into {folder.path}")
        return self._session

    def fail(self, error: MitigaugeError | OSError) -> None:
        self.exit_code = context.complain(error)

    def _close(self) -> int:
        """Returns the exit code."""
        try:
            self._held.close()
            return max(self.exit_code, self._conclude())
        except (MitigaugeError, OSError) as error:
            return context.complain(error)
        except (KeyboardInterrupt, ForceExitError):
            print("mitigauge: interrupted", file=sys.stderr)
            return 130
        except Exception:
            traceback.print_exc()
            return InputError.exit_code

    def _conclude(self) -> int:
        if self.exit_code and not (self._session and self._session.has_begun):
            return self.exit_code
        if self._session is None:
            choose(list(self._offered.values()), self._words)
            raise InputError("Nothing was measured: no check was run. See: mitigauge list")
        if not self._session.has_begun:
            raise MeasurementError("Nothing was measured: no node is in any of the configurations.")
        sys.stdout.flush()
        # In a process of its own: an interpreter that is ending cannot load threaded libraries.
        report = [sys.executable, "-P", "-m", "mitigauge.report.closing", str(self._folder.path)]
        return int(bool(subprocess.call(report)) or not self._session.has_succeeded)


@cache
def bare_command() -> BareCommand:
    try:
        return BareCommand()
    except MitigaugeError as error:
        context.give_up(error)
