"""Checks for a cluster, under settings.py. Each writes what it did to the file $SEEN."""

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import performance_function, run_before, sanity_function


class Rate(rfm.RegressionTestPlugin):
    @sanity_function
    def has_rate(self):
        return sn.assert_found("rate", self.stdout)

    @performance_function("MB/s")
    def rate(self):
        return sn.extractsingle(r"rate (\S+)", self.stdout, 1, float)


@rfm.simple_test
class compiled(rfm.RegressionTest, Rate):
    valid_systems = ["+compute"]
    valid_prog_environs = ["*"]
    sourcepath = "answer.c"
    build_system = "SingleSource"
    prebuild_cmds = [
        "BOOT=$(squeue -hj $SLURM_JOB_ID -o %f)",
        'echo "built on $SLURMD_NODENAME in $PARTITION as $BOOT" >>$SEEN',
    ]

    @run_before("compile")
    def flags(self):
        self.build_system.cflags = [f"-DRATE={self.current_environ.extras['rate']}"]


@rfm.simple_test
class spread(rfm.RunOnlyRegressionTest, Rate):
    valid_systems = ["centre:cpu"]
    valid_prog_environs = ["+tuned"]
    num_tasks, num_tasks_per_node = 2, 1
    prerun_cmds = ['echo "spread asks for $(squeue -hj $SLURM_JOB_ID -o "%f %m")" >>$SEEN']
    executable = """sh -c 'echo "rank $SLURM_PROCID on $SLURMD_NODENAME" >>$SEEN; echo rate 5'"""

    @run_before("run")
    def feature(self):
        self.job.options = ["--constraint=fast"]


@rfm.simple_test
class too_wide(spread):
    num_tasks = 9
