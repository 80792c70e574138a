"""`reboot`, Slurm's RebootProgram: into the boot just armed, or else into the normal one."""

from typing import List

from mitigauge.node.boot import boots, programs, request
from mitigauge.node.boot.methods import method_of


def main(folder: str, arguments: List[str]) -> int:
    # Some versions of Slurm pass the features. Only the helper's word counts.
    method = method_of(boots.load(folder))
    armed = request.take()
    if not armed:
        request.withdraw(method)
    try:
        programs.run(method.reboot_command(armed), shuts_down=True)
    except Exception:
        request.withdraw(method)
        raise
    return 0
