"""Writes the files that the lab's daemons, clients and guests start from."""

import compileall
import grp
import io
import os
import pwd
import secrets
import shlex
import shutil
import sys
import tarfile
from pathlib import Path

import jinja2

from mitigauge.lab import disks, layout, programs
from mitigauge.lab.board import Board
from mitigauge.lab.layout import Lab, LabPlan
from mitigauge.settings.site import Site
from mitigauge.switch.bundle import slurmconf
from mitigauge.switch.bundle.files import write_bundle
from mitigauge.switch.methods import switch_of

_CLIENTS = (
    *("sacct", "sacctmgr", "salloc", "sattach", "sbatch", "sbcast", "scancel", "scontrol"),
    *("sdiag", "sinfo", "sprio", "squeue", "sreport", "srun", "sshare", "sstat", "strigger"),
)
_SLURM_SCRIPTS = ("head.sh", "await-nodes.sh", "ask-once.sh", "epilog.sh")
_GUEST_SCRIPTS = ("mount-root.sh", "node.sh", "set-next-boot.sh", "reboot.sh", "lustre.sh")
_REBOOT = "root/usr/local/sbin/reboot"


def write_files(lab: Lab, plan: LabPlan, site: Site, site_text: str) -> None:
    shutil.rmtree(lab.logs, ignore_errors=True)
    for folder in (lab.bin, lab.etc, lab.logs, lab.run / "slurmctld", lab.boot, lab.work):
        folder.mkdir(parents=True, exist_ok=True)
    if os.getuid() == 0:
        # Only root's lab can run other users' jobs, which need somewhere to write.
        lab.work.chmod(0o1777)
    lab.save(plan)
    # The guests' copy. The lab's own is written once it is up.
    (lab.etc / "site.toml").write_text(site_text)
    for guest in plan.guests:
        Board(lab, guest).create()
    _write_slurm_files(lab, plan, site)
    if switch_of(site).uses_bundle:
        _write_bundle(lab, site)
    if plan.has_disks:
        disks.write_disks(lab, plan)
        disks.write_keys(lab)
        disks.write_microcode(lab, plan)
    _write_scripts(lab, plan, site)
    _write_guest_archive(lab, plan, site)


def _write_slurm_files(lab: Lab, plan: LabPlan, site: Site) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("mitigauge.lab"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # As in "slurm-wlm 22.05.8".
    slurm_year = int(programs.output("slurmctld", "-V").split()[-1].split(b".")[0])
    for name in templates.list_templates():
        if name.startswith("disk/") and not plan.has_disks:
            continue
        text = templates.get_template(name).render(
            lab=lab,
            plan=plan,
            head=layout.HEAD,
            head_address=layout.HEAD_ADDRESS,
            slurm_year=slurm_year,
            user=pwd.getpwuid(os.getuid()).pw_name,
            boot_lines=slurmconf.slurm_conf(site) if switch_of(site).uses_bundle else "",
        )
        (lab.etc / Path(name).name).write_text(text)
    (lab.etc / "slurmdbd.conf").chmod(0o600)
    key = lab.etc / "munge.key"
    key.touch(0o600)
    key.write_bytes(secrets.token_bytes(128))


def _write_bundle(lab: Lab, site: Site) -> None:
    write_bundle(site, lab.etc / "bundle")
    # Slurm 22.05 runs the helper once a feature at every boot, and it writes no bytecode itself.
    compileall.compile_dir(lab.etc / "bundle", quiet=2)
    helper, front = f"={site.boot.directory}/helper\n", f"={lab.etc}/ask-once.sh\n"
    (lab.etc / "helpers.conf").write_text(slurmconf.helpers_conf(site).replace(helper, front))


def _write_scripts(lab: Lab, plan: LabPlan, site: Site) -> None:
    settings = {
        "LAB": str(lab.folder),
        "BUNDLE": site.boot.directory,
        "GUESTS": " ".join(plan.guests),
        "HEAD": layout.HEAD,
        "HEAD_ADDRESS": layout.HEAD_ADDRESS,
        "STORAGE": layout.STORAGE,
        "STORAGE_ADDRESS": plan.address(layout.STORAGE) if plan.lustre else "",
        "SCRATCH": layout.SCRATCH,
        "LUSTRE": plan.lustre or "",
        "LUSTRE_SCRATCH": layout.LUSTRE_SCRATCH,
        "ACCOUNTING": "yes" if plan.accounting else "",
        "SSH": programs.find("ssh") if plan.has_disks else "",
        "DISK": "yes" if plan.has_disks else "",
        "ROOTLESS": "yes" if os.getuid() else "",
        "PYTHON": sys.executable,
        "NSENTER": programs.find("nsenter"),
        "SLURM_BIN": str(Path(programs.find("sbatch")).parent),
    }
    lines = (f"{name}={shlex.quote(value)}\n" for name, value in settings.items())
    (lab.etc / "settings.sh").write_text("".join(lines))
    copies = {lab.bin / client: "enter.sh" for client in _CLIENTS}
    if plan.has_disks:
        copies[lab.bin / "ssh"] = "enter.sh"
    copies |= {lab.etc / name: name for name in _SLURM_SCRIPTS}
    for copy, script in copies.items():
        shutil.copyfile(programs.SCRIPTS / script, copy)
        copy.chmod(0o755)


def _write_guest_archive(lab: Lab, plan: LabPlan, site: Site) -> None:
    """Pack the guests' files into one, because each look at the shared folder is slow.

    What is under root/ is laid over the guest's own /.
    """

    def owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = "root"
        if member.name in (*_GUEST_SCRIPTS, _REBOOT):
            member.mode = 0o755
        return member

    files = {name: programs.SCRIPTS / name for name in _GUEST_SCRIPTS}
    files |= {"settings.sh": lab.etc / "settings.sh", "root/etc/slurm": lab.etc}
    files |= {f"root/etc/{name}": lab.etc / name for name in ("hosts", "nsswitch.conf")}
    if plan.has_disks:
        files[_REBOOT] = programs.SCRIPTS / "shut-down.sh"
    if switch_of(site).uses_bundle and not Path(site.boot.directory).is_relative_to(lab.etc):
        files[f"root{site.boot.directory}"] = lab.etc / "bundle"
    path = lab.boot / "files.tar"
    path.touch(0o600)
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for name, source in files.items():
            archive.add(source, name, filter=owned_by_root)
        for name, text in _account_files(plan).items():
            member = tarfile.TarInfo(f"root/etc/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))


def _account_files(plan: LabPlan) -> dict[str, bytes]:
    """Return passwd and group with the lab's user added, as guests reach no directory server."""
    user, group = pwd.getpwuid(os.getuid()), os.getgid()
    group_name = next((g.gr_name for g in grp.getgrall() if g.gr_gid == group), user.pw_name)
    added = {"passwd": ":".join(map(str, user)), "group": f"{group_name}:x:{group}:"}
    files = {
        name: Path("/etc", name).read_bytes().rstrip(b"\n") + os.fsencode(f"\n{line}\n")
        for name, line in added.items()
    }
    if plan.has_disks:
        # sshd needs a user of its own, and lets nobody into an account that the host has locked.
        files["passwd"] += b"sshd:x:65533:65534::/run/sshd:/usr/sbin/nologin\n"
        files["shadow"] = b"root:*:::::::\n"
    return files
