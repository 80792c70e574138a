"""Environment modules. ReFrame writes the `module load` lines, and goes on if one fails."""

from mitigauge.node.job.task import MODULE_ERROR

#: ReFrame's name for each value of modules.system.
SYSTEMS = {"none": "nomod", "lmod": "lmod", "tmod": "envmod"}

#: Shell lines around those loads. They hand the message of a failed one to the job, which records
#: it. A build's script has a trap of ReFrame's, which stops it.
BEFORE_LOADING = (
    f"""[ -n "$(trap -p ERR)" ] || trap 'export {MODULE_ERROR}="$(tail -c 2000 rfm_job.err)"' ERR"""
)
AFTER_LOADING = "trap - ERR"
