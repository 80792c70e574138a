"""The instructions of one measuring job, and the record of one that could not write its own."""

import secrets
from pathlib import Path
from typing import Any

from mitigauge.node.files import write_json
from mitigauge.node.job.record import give_up, new_record
from mitigauge.node.schema import Heading, Record
from mitigauge.plan import expectations
from mitigauge.plan.checks import Check
from mitigauge.plan.draft import booted
from mitigauge.plan.folder import Folder
from mitigauge.plan.orders import Order
from mitigauge.plan.plan import Side
from mitigauge.settings.protocols import Size

Json = dict[str, Any]
#: Time for a job to write its record before Slurm's own limit ends it.
_SPARE_SECONDS = 15


class Spec:
    def __init__(
        self,
        folder: Folder,
        side: Side,
        round_: int,
        check: Check,
        order: Order,
        sizes: dict[str, Size],
    ):
        self.folder, self.side, self.check, self.order = folder, side, check, order
        self.sizes = sizes
        self.configuration, plan = booted(folder.site, side), folder.plan
        self.references = folder.references(side.name)
        parts = [f"r{round_:02}", side.kernel, side.name, check.name, secrets.token_hex(4)]
        self.heading: Heading = {
            "id": "-".join(filter(None, parts)),
            "campaign": plan.id,
            "site": plan.site,
            "protocol": plan.protocol,
            "configuration": side.name,
            "kernel": side.kernel,
            "flavour": self.configuration.flavour,
            "round": round_,
            "check": check.name,
            "group": order.group,
            "benchmarks": list(order.units),
        }
        #: The job's comment in Slurm. The progress display shows it as far as the #.
        self.purpose = f"{check.name} under {side.label} #group{order.group}."
        self.path = folder.inbox / f"{self.heading['id']}.json"
        #: From a good record: the seconds of each benchmark's fastest run.
        self.fastest: dict[str, float] = {}
        self.is_emulated = False

    def keep_fastest(self, record: Record) -> None:
        self.is_emulated = record["emulated"]
        for measurement in record["measurements"]:
            for run in measurement["runs"]:
                name, seconds = measurement["benchmark"], run["seconds"]
                self.fastest[name] = min(seconds, self.fastest.get(name, float(seconds)))

    def pointless(self) -> str | None:
        """Why this configuration would be the same as another on these nodes."""
        for flag in self.configuration.removes_flags:
            for node in self.order.nodes:
                if node in self.references and flag not in self.references[node]["flags"]:
                    return (
                        f"The CPU of {node} has no {flag.upper()} for {self.side.name} to remove."
                    )
        return None

    def follows_wrong_state(self) -> bool:
        keys, own = ("kernel", "configuration", "round", "group"), dict(self.heading)
        return any(
            record["status"] == "wrong_state" and all(record[k] == own[k] for k in keys)
            for record in self.folder.records()
        )

    def as_json(self, program: Path, version: int, inputs: Json) -> Json:
        site = self.folder.site
        shared = {
            "program": str(program),
            "version": version,
            "inputs": inputs,
            "scratch": site.paths.local_scratch,
            "mpi": site.mpi.model_dump(),
        }
        return {
            "heading": self.heading,
            "record": str(self.path),
            "same_boot": self.purpose.removeprefix(self.check.name),
            "limit_seconds": max(1, round(site.limits.job_minutes * 60) - _SPARE_SECONDS),
            "controls": [node for node in self.folder.plan.controls if node in self.order.nodes],
            "expectations": {
                node: expectations.of_node(self.side, self.configuration, self.references.get(node))
                for node in self.order.nodes
            },
            "benchmarks": [shared | self._benchmark(name) for name in self.order.units],
        }

    def _benchmark(self, name: str) -> Json:
        wanted = self.sizes[name]
        return {
            "benchmark": name,
            "parameters": self.check.variants[name],
            "placement": self.check.placement_of(name),
            "units": self.order.units[name],
            "sizes": wanted.sizes,
            "runs": wanted.runs,
            "warmups": wanted.warmups,
        }

    def write_instead(self, status: str, reason: str) -> Record:
        """For work that was not started, and would end this way again."""
        record = new_record(self.heading) | {"job": None}
        orders: list[Any] = [self._benchmark(name) for name in self.order.units]
        give_up(record, orders, self.folder.plan.controls, status, reason)
        return self._write(record)

    def write_lost(self, reason: str, job: str | None) -> Record:
        """For a job that left no record. With no measurements, it is tried again."""
        return self._write(new_record(self.heading) | {"reason": reason, "job": job})

    def _write(self, record: Record) -> Record:
        for key in ("emulated", "virtual"):
            record[key] = any(state[key] for state in self.references.values())
        # Under a name of its own: the job's record may yet appear.
        record["id"] = f"{record['id']}-unrun"
        write_json(str(self.folder.path / "records" / f"{record['id']}.json"), record)
        return record
