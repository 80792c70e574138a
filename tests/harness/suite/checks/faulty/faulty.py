"""Checks that must give no number."""

import os

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import fixture, performance_function, run_before, sanity_function


class Anywhere(rfm.RunOnlyRegressionTest):
    valid_systems = valid_prog_environs = ["*"]
    executable = "echo good"

    @sanity_function
    def is_good(self):
        return sn.assert_found("good", self.stdout)


@rfm.simple_test
class second_run_spoilt(Anywhere):
    executable = "echo >>tally; [ $(wc -l <tally) = 2 ] && echo bad || echo good"


@rfm.simple_test
class exits(Anywhere):
    executable = "echo good; echo out of memory >&2; exit 9"


@rfm.simple_test
class zero_rate(Anywhere):
    executable = "echo good 0"

    @performance_function("GB/s")
    def rate(self):
        return sn.extractsingle(r"good (\S+)", self.stdout, 1, float)


@rfm.simple_test
class two_nodes(Anywhere):
    num_tasks, num_tasks_per_node = 2, 1


@rfm.simple_test
class background(Anywhere):
    executable = "echo good &"
    postrun_cmds = ["wait"]


@rfm.simple_test
class gpu(Anywhere):
    num_gpus_per_node = 1


@rfm.simple_test
class array(Anywhere):
    @run_before("run")
    def options(self):
        self.job.options = ["--array=0-3"]


class download(Anywhere):
    executable = "echo no network"


@rfm.simple_test
class without_input(Anywhere):
    data = fixture(download, scope="session")


@rfm.simple_test
class bad_hook(Anywhere):
    @run_before("run")
    def divide(self):
        self.num_tasks = 1 // 0


@rfm.simple_test
class unclear(Anywhere):
    executable = "echo good 5"

    @performance_function("points")
    def score(self):
        return sn.extractsingle(r"good (\S+)", self.stdout, 1, float)


@rfm.simple_test
class spoilt_in_a_file(Anywhere):
    """The first run of every two fails."""

    executable = "echo >>$SEEN.tally; echo $(($(wc -l <$SEEN.tally) % 2)) >result"
    postrun_cmds = ["grep -q 0 result && echo good"]


@rfm.simple_test
class outside(Anywhere):
    executable = "echo good >$SEEN.result"

    @sanity_function
    def is_good(self):
        return sn.assert_found("good", os.environ["SEEN"] + ".result")


@rfm.simple_test
class loop(Anywhere):
    prerun_cmds, postrun_cmds = ["for n in 1 2; do"], ["done"]


@rfm.simple_test
class gpu_by_option(Anywhere):
    @run_before("run")
    def options(self):
        self.job.options = ["--gpus-per-node=4"]


@rfm.simple_test
class many_cpus(Anywhere):
    num_cpus_per_task = 100_000
