"""Checks that know nothing of mitigauge. Each writes what it did to the file $SEEN."""

import sys

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import (
    fixture,
    parameter,
    performance_function,
    run_after,
    run_before,
    sanity_function,
)

sys.path.insert(0, "/absent/lib")
sys.path.insert(0, "/absent/mixins")


class Rate(rfm.RegressionTestPlugin):
    @run_after("init")
    def anywhere(self):
        self.valid_systems = self.valid_prog_environs = ["*"]

    @sanity_function
    def has_rate(self):
        return sn.assert_found("rate", self.stdout)

    @performance_function("MB/s")
    def rate(self):
        return sn.extractsingle(r"rate (\S+)", self.stdout, 1, float)


@rfm.simple_test
class shell(rfm.RunOnlyRegressionTest, Rate):
    """Its rate rises with each run, and misses its reference."""

    prerun_cmds = ["STEP=10", "mkdir case", "cd case", "echo shell before >>$SEEN"]
    executable = "echo >>tally; echo rate $((STEP * $(wc -l <tally))); LAST=yes"
    postrun_cmds = ['echo "shell after $LAST in ${PWD##*/}" >>$SEEN', "echo checked"]
    reference = {"*": {"rate": (1000, -0.1, None, "MB/s")}}

    @sanity_function
    def is_checked(self):
        return sn.assert_found("checked", self.stdout)


@rfm.simple_test
class from_file(rfm.RunOnlyRegressionTest, Rate):
    """It appends to a file, whose first line would pass for every run's."""

    executable = "echo from_file >>$SEEN; echo rate $(grep -c from_file $SEEN) >>result"
    postrun_cmds = ["cat result"]


class build(rfm.CompileOnlyRegressionTest):
    build_system = "SingleSource"
    sourcepath = "answer.c"
    executable = "answer"
    prebuild_cmds = ["echo build >>$SEEN"]

    @run_before("compile")
    def flags(self):
        self.build_system.cflags = ["-DRATE=42"]


@rfm.simple_test
class with_fixture(rfm.RunOnlyRegressionTest, Rate):
    binary = fixture(build, scope="environment")
    threads = parameter([1, 2])

    @run_before("run")
    def command(self):
        self.executable = f"'{self.binary.stagedir}/answer'"
        self.env_vars["OMP_NUM_THREADS"] = self.threads


@rfm.simple_test
class fortran(rfm.RegressionTest, Rate):
    sourcepath = "greet.f90"


@rfm.simple_test
class dependent(rfm.RunOnlyRegressionTest, Rate):
    """One variable is its own, and one is only copied from the check that it depends on."""

    @run_after("init")
    def wait_for_fortran(self):
        self.depends_on("fortran")

    @run_after("setup")
    def command(self):
        self.executable = f"echo rate {self.current_partition.processor.num_cpus}"

    @performance_function("MB/s")
    def copied(self):
        other = self.getdep("fortran")
        return sn.extractsingle(r"rate (\S+)", f"{other.stagedir}/{other.job.stdout}", 1, float)


@rfm.simple_test
class elsewhere(rfm.RunOnlyRegressionTest):
    valid_systems = ["another"]
    valid_prog_environs = ["*"]
