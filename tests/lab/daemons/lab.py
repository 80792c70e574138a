"""A lab whose nodes are real slurmd daemons without guests, so that a reboot takes seconds.

Run in place of `mitigauge`, for `lab up`. The lab then runs it again as each node's firmware.
"""

import json
import shutil
import sys
import uuid
from pathlib import Path

from mitigauge.lab import firmware
from mitigauge.lab.layout import Lab

HERE = Path(__file__).resolve().parent


def kernel_files(boot):
    """What Linux would show after this boot, by file name."""
    words = set(boot.arguments)

    def is_on(*off):
        return words.isdisjoint({"mitigations=off", *off})

    def line(text, *off):
        return f"Mitigation: {text}" if is_on(*off) else "Vulnerable"

    return {
        "cmdline": " ".join(boot.arguments),
        "boot_id": str(uuid.uuid4()),
        "cpuinfo": "processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 60\n"
        f"model name\t: Stand-in\nstepping\t: 1\nmicrocode\t: {boot.microcode:#x}\n"
        f"flags\t\t: fpu hypervisor{' pti' if is_on('pti=off') else ''}\n",
        "vulnerabilities/meltdown": line("PTI", "pti=off"),
        "vulnerabilities/spectre_v1": line("usercopy/swapgs barriers", "nospectre_v1"),
        "vulnerabilities/spectre_v2": line("Retpolines", "spectre_v2=off"),
        "vulnerabilities/mds": line("Clear CPU buffers", "mds=off"),
    }


def as_set_up(boot, request, path):
    """`path`, if a test wrote it, gives the node arguments and a platform of its own."""
    own = json.loads(path.read_text()) if path.exists() else {}
    drops = (request or {}).get("drops", ())
    kept = [word for word in own.get("arguments", ()) if word.partition("=")[0] not in drops]
    microcode = boot.microcode + own.get("microcode_base", 0)
    return type(boot)(boot.image, boot.initrd, (*kept, *boot.arguments), microcode)


class Daemon(firmware.Firmware):
    def _command(self, request):
        board = self._board
        boot = firmware.choose_boot(self._plan, board.bios, request, board.fault == "wrong-boot")
        boot = as_set_up(boot, request, self._lab.etc / f"{board.node}.json")
        files, folder = kernel_files(boot), board.disk.with_name("kernel")
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "vulnerabilities").mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text + "\n")
        # The truth, against which tests hold what Slurm and mitigauge say.
        with (self._lab.logs / f"{board.node}.boots").open("a") as log:
            print(json.dumps({key: files[key] for key in ("boot_id", "cmdline")}), file=log)
        address = self._plan.address(board.node)
        return ["sh", str(HERE / "node.sh"), str(self._lab.folder), board.node, address]

    def _wipe_disk(self):
        pass


def up():
    from mitigauge.cli.main import main
    from mitigauge.lab import files

    write_files = files.write_files

    def with_daemons(lab, *arguments):
        write_files(lab, *arguments)
        python = lab.etc / "daemons"
        python.write_text(f'#!/bin/sh\nexec {sys.executable} {__file__} "$@"\n')
        python.chmod(0o755)
        with (lab.etc / "settings.sh").open("a") as settings:
            print(f"PYTHON={python}", file=settings)

    files.write_files = with_daemons
    return main()


if __name__ == "__main__":
    if sys.argv[1] == "-m":
        Daemon(Lab(Path(sys.argv[3])), sys.argv[4]).run()
    else:
        sys.exit(up())
