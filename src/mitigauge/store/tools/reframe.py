"""ReFrame's run report. Only performance variables count: `time_run` includes the queue."""

import json
import re
from collections.abc import Iterator

from pydantic import AliasChoices, BaseModel, Field

from mitigauge.store.direction import direction
from mitigauge.store.study import UNNAMED
from mitigauge.store.tools.runs import Found, metric

_Number = float | None
#: The parameters by which --distribute and --repeat tell their copies of one test apart. Older
#: versions write them with a dollar sign.
_COPY = re.compile(r" %[.$](part|nid|repeat_no)=\S*")


class _Variable(BaseModel):
    name: str
    value: _Number
    reference: _Number = None
    thres_lower: _Number = None
    thres_upper: _Number = None
    unit: str | None = None


class _Case(BaseModel):
    name: str = Field(validation_alias=AliasChoices("display_name", "name"))
    system: str | None = None
    partition: str | None = None
    environ: str | None = Field(None, validation_alias=AliasChoices("environ", "environment"))
    nodes: list[str] | None = Field(None, validation_alias=AliasChoices("job_nodelist", "nodelist"))
    result: str | None = None
    fail_phase: str | None = None
    job_completion_time: str | None = None
    #: Up to ReFrame 4.6.
    perfvars: list[_Variable] | None = None
    #: The same fields in a row, by "system:partition:name". From 4.8 a result follows them.
    perfvalues: dict[str, list[float | str | None]] | None = None

    @property
    def work(self) -> str:
        partition = self.partition or (self.system or "").rpartition(":")[2]
        return json.dumps({"environment": self.environ, "partition": partition})

    @property
    def variables(self) -> Iterator[_Variable]:
        yield from self.perfvars or ()
        for key, row in (self.perfvalues or {}).items():
            fields = zip(_Variable.model_fields, (key.split(":", 2)[-1], *row), strict=False)
            yield _Variable.model_validate(dict(fields))


class _Attempt(BaseModel):
    testcases: list[_Case]


class _File(BaseModel):
    runs: list[_Attempt]


def read(document: object) -> Found:
    cases = [case for attempt in _File.model_validate(document).runs for case in attempt.testcases]
    found, failed = Found(), dict[tuple[str, str], str]()
    for case in cases:
        key = case.name, case.work
        # A case that missed its reference is the very slowdown that is looked for.
        if case.result in ("pass", "success") or case.fail_phase == "performance":
            failed.pop(key, None)
            _add(found, _COPY.sub("", case.name), case)
        elif case.result not in ("skip", "skipped", "xfail"):
            failed[key] = f"{case.name} failed in its {case.fail_phase or 'setup'} phase"
    found.lost += failed.values()
    if not found.runs and not found.lost:
        raise ValueError("none of its tests has a performance variable. Give them one.")
    return found


def _add(found: Found, name: str, case: _Case) -> None:
    node = "+".join(sorted(case.nodes or [UNNAMED]))
    variables = list(case.variables)
    if case.fail_phase and not variables:
        found.lost.append(f"{name} failed before it gave its performance variables")
    for each in variables:
        benchmark, unit = f"{name}.{each.name}", each.unit or "no unit"
        better = direction(unit, each.reference, each.thres_lower, each.thres_upper)
        if not each.value or not each.value > 0:
            found.lost.append(f"{benchmark} has the value {each.value}")
        elif not better:
            found.lost.append(
                f"neither the unit of {benchmark} ({unit}) nor a reference with one bound says "
                "whether higher or lower is better"
            )
        else:
            run = metric(benchmark, each.value, unit, better)
            started = case.job_completion_time or ""
            found.runs.append(run._replace(node=node, work=case.work, started=started))
