"""The only importer of ReFrame. A check derives from Benchmark, or mixes in Measured."""

from mitigauge.harness.benchmark import Benchmark
from mitigauge.harness.measured import Measured
from mitigauge.node.job.workload import Skipped

__all__ = ["Benchmark", "Measured", "Skipped"]
