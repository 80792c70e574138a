"""Takes one case through the pipeline as harness/suite does, and prints what it saw."""

import json
import sys
from pathlib import Path

from reframe.core.logging import getlogger

from mitigauge.harness import internals

checks, usual, seen = Path(sys.argv[1]), list(sys.path), {}
config = internals.read_settings(str(checks / "settings.py"))
seen["features"] = config["systems"][0]["partitions"][1]["features"]
config.select_subconfig("centre:login")
internals.start_runtime(config)

loader = internals.loader({})
seen["module of a file with no checks"] = internals.import_checks(loader, checks / "settings.py")
module = internals.import_checks(loader, checks / "sound/ordinary.py")
seen["lost from sys.path"] = [folder for folder in usual if folder not in sys.path]
cases = internals.cases_of(loader.load_from_module(module))
with internals.warnings_kept() as seen["warnings"]:
    getlogger().warning("kept")
dependencies = internals.copy_of(cases["with_fixture_0"][0]).deps
seen["dependencies"] = [type(each.check).__name__ for each in dependencies]

case = internals.copy_of(cases["shell"][0])
check = case.check
check.num_gpus_per_node = 1
check.setup(case.partition, case.environ)
seen["a copy is apart"] = cases["shell"][0].check.job is None
internals.take_over(check.job, lambda: seen.update({"submitted here": True}))
check.run()
check.run_wait()
seen["asks for the GPU resource"] = internals.GPU_RESOURCE in check.extra_resources
internals.mark_ended(check.job, 3, ["n1"])
seen["exit code and nodes"] = [check.job.exitcode, check.job.nodelist]
internals.make_dry(check)
check.performance()
seen["dry values"] = [list(each)[:5] for each in check.perfvalues.values()]
print(json.dumps(seen))
