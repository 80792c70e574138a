"""The launcher of a site that gives no ReFrame settings: the one under [mpi] in its file."""

import shlex
from typing import Any

from reframe.core.backends import register_launcher
from reframe.core.launchers import JobLauncher

from mitigauge.harness import context

NAME = "mitigauge"


@register_launcher(NAME)
class SiteLauncher(JobLauncher):  # type: ignore[misc]
    def command(self, job: Any) -> list[str]:
        site, tasks = context.folder().site, job.num_tasks or 1
        if tasks == 1 and not self.options:
            return []
        if site.mpi.launcher == "srun" and not site.is_local:
            words = ["srun", "--kill-on-bad-exit=1"]
            words += [f"--mpi={site.mpi.flavour}"] * bool(site.mpi.flavour)
            words += [f"--cpus-per-task={job.num_cpus_per_task}"] * bool(job.num_cpus_per_task)
        else:
            words = ["env", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]
            words += ["mpirun", "-np", str(tasks), "--oversubscribe"]
            if job.num_tasks_per_node:
                words += ["--map-by", f"ppr:{job.num_tasks_per_node}:node"]
            # Open MPI would bind all the threads of a rank to one core.
            words += ["--bind-to", "none"] * ((job.num_cpus_per_task or 1) > 1)
        return [shlex.quote(word) for word in (*words, *site.mpi.options)]
