"""Hands each ReFrame case its order. For the bare command it also opens and closes the campaign."""

import contextlib
import subprocess
import sys
import traceback
from functools import cache
from pathlib import Path

from reframe.core.runtime import runtime

from mitigauge.cluster.tenancy import Tenancy, by_hand
from mitigauge.errors import InputError, MitigaugeError
from mitigauge.harness import internals
from mitigauge.harness.assignment import assignment, complain, give_up
from mitigauge.harness.catalogue import catalogue
from mitigauge.harness.spec import Spec
from mitigauge.plan import admission, orders
from mitigauge.plan.checks import Check, choose, chosen_from, whole_names
from mitigauge.plan.plan import Side
from mitigauge.report.terminal.progress import Progress
from mitigauge.settings.protocols import Size


class Session:
    def __init__(self) -> None:
        self.given = assignment()
        self.exit_code = 0
        self._tenancy: Tenancy | None = None
        self._held = contextlib.ExitStack()
        self._specs: list[Spec] = []
        shipped = [] if self.given.step else catalogue(self.given.site)
        self._offered = {entry.check.name: entry.check for entry in shipped}
        self._exact = whole_names(list(self._offered.values()))
        self._options = options = internals.options()
        #: Those that run without being among the site's benchmarks: in a file that -c names, or
        #: all where ReFrame's own filters choose.
        self._named = set[str]()
        files = {Path(path).name for path in runtime().get_option("general/0/check_search_path")}
        for entry in shipped:
            if options.names or options.tags or options.list_tags or entry.file.name in files:
                self._named.add(entry.check.name)
        if not self.given.step and options.run:
            internals.at_end(self._close)

    def benchmarks(self, check: Check) -> list[str]:
        """Those of a check that are asked for."""
        if step := self.given.step:
            return [name for o in step.orders if o.check == check.name for name in o.units]
        self._offered.setdefault(check.name, check)
        if words := self.given.words:
            return chosen_from(check, words, self._exact)
        # A check of the user's is always meant.
        if check.name in self._named or check.name not in self._exact:
            return list(check.variants)
        return chosen_from(check, self.given.site.benchmarks, self._exact)

    def admit(self, check: Check, side: Side, group: int, sizes: dict[str, Size]) -> Spec | None:
        """None where no node of the group is to be measured."""
        folder, step = self.given.folder, self.given.step
        if step:
            round_, found = step.round, step.orders
        else:
            is_dry = self._options.dry_run
            usable = folder.plan.nodes if is_dry else self._usable(side)
            names = tuple(dict.fromkeys([*folder.plan.benchmarks, *self.benchmarks(check)]))
            if names != folder.plan.benchmarks and not is_dry:
                folder.save(folder.plan.model_copy(update={"benchmarks": names}))
            wanted = folder.plan.model_copy(update={"benchmarks": self.benchmarks(check)})
            round_ = folder.plan.rounds
            found = orders.orders(wanted, [check], folder.site.slurm.nodes_per_job, usable)
        for order in found:
            if (order.check, order.group) == (check.name, group):
                self._specs.append(Spec(folder, side, round_, check, order, sizes))
                return self._specs[-1]
        return None

    def job_ended(self) -> None:
        """Of a job on this machine. A driver learns of it from any output."""
        if self._tenancy:
            self._tenancy.tell_news()
        else:
            print("A job has ended.", flush=True)

    def _usable(self, side: Side) -> list[str]:
        folder = self.given.folder
        try:
            tenancy = self._tenancy or self._open()
        except (MitigaugeError, OSError) as error:
            self.exit_code = complain(error)
            internals.exit_now(self._close())
        if not by_hand(folder):
            return list(folder.references())
        return admission.nodes_in(folder, side, tenancy.found.states)

    def _open(self) -> Tenancy:
        folder = self.given.folder
        choose(list(self._offered.values()), self.given.words or folder.site.benchmarks)
        progress = Progress(may_redraw=False)
        self._tenancy = tenancy = self._held.enter_context(Tenancy(folder, progress))
        tenancy.take_nodes()
        for node, why in tenancy.found.silent.items():
            tenancy.leave_out(node, why, folder.plan.rounds, "every configuration")
            self.exit_code = 1
        progress.stage(f"Measuring into {folder.path}")
        return tenancy

    def _close(self) -> int:
        """Returns the exit code."""
        code = 1
        try:
            self._held.close()
            code = max(self.exit_code, self._conclude())
        except (MitigaugeError, OSError) as error:
            code = complain(error)
        except KeyboardInterrupt:
            print("mitigauge: interrupted", file=sys.stderr)
            code = 130
        except Exception:
            traceback.print_exc()
        return code

    def _conclude(self) -> int:
        if self.exit_code and not self._specs:
            return self.exit_code
        if self._tenancy is None:
            choose(list(self._offered.values()), self.given.words)
            raise InputError("Nothing was measured: no check was run. See: mitigauge list")
        folder = self.given.folder
        ours = [r for r in folder.records() if r["round"] == folder.plan.rounds]
        sys.stdout.flush()
        # In a process of its own: an interpreter that is ending cannot load threaded libraries.
        unreported = subprocess.call(
            [sys.executable, "-m", "mitigauge.report.closing", folder.path]
        )
        is_whole = all(
            spec.order.cells <= orders.cells(orders.of_side(ours, spec.side), "ok", "skipped")
            for spec in self._specs
        )
        is_good = is_whole and orders.cells(ours, "ok") and self._tenancy.is_restored
        return int(bool(unreported) or not is_good)


@cache
def session() -> Session:
    try:
        return Session()
    except MitigaugeError as error:
        give_up(error)
