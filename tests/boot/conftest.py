import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mitigauge.lab.cache import cached
from mitigauge.node.boot import (
    boots,
    durable,
    grub_files,
    kexec,
    machine,
    normal,
    preflight,
    programs,
    request,
)
from mitigauge.node.boot import label as labels
from mitigauge.settings.site import load_site
from mitigauge.switch.bundle.files import write_bundle

STAND_INS = Path(__file__).with_name("stand_ins")


@pytest.fixture(scope="session")
def unpacked():
    """Downloads Debian packages and unpacks them in the cache. Nothing is installed."""

    def unpack(*names, with_dependencies=False, options=()):
        def fill(folder):
            wanted = set(names)
            if with_dependencies:
                query = ["apt-get", "--simulate", "--no-install-recommends", "install", *names]
                listing = subprocess.check_output(query, text=True)
                wanted.update(re.findall(r"(?m)^Inst (\S+)", listing))
            subprocess.run(["apt-get", *options, "download", *wanted], cwd=folder, check=True)
            for package in folder.glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", package, folder / "tree"], check=True)
                package.unlink()

        key = hashlib.sha256(" ".join(names).encode()).hexdigest()[:12]
        return cached(f"unpacked_{key}", fill) / "tree"

    return unpack


@pytest.fixture
def make_site(tmp_path):
    def make(method="command", more="", revisions=("0x2e", "0x3c"), **boot):
        boot = {"method": method, "users": ["ada"], "reboot_command": ["/bin/true"]} | boot
        if method == "command":
            boot.setdefault("command", ["/bin/true"])
        elif revisions:
            boot.setdefault("microcode_image", str(tmp_path / "node/boot/new.img"))
        lines = ["[boot]", *(f"{key} = {json.dumps(value)}" for key, value in boot.items())]
        if revisions:
            lines += [
                "[[microcode]]",
                'cpu = "6-60-1"',
                'old = "{}"\nnew = "{}"'.format(*revisions),
            ]
        lines += ["[slurm]", 'nodes = "n[1-2]"', 'reservation = "window"', more]
        path = tmp_path / "site.toml"
        path.write_text("\n".join(lines))
        return load_site(path)

    return make


@pytest.fixture
def node(tmp_path, monkeypatch, make_site):
    """A node made of folders: the helper sees only its /proc, /sys, /boot and programs."""
    root = tmp_path / "node"
    umask = os.umask(0o022)

    def write(name, content, mode=0o644):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)
        return path

    def provide(name, stand_in="record.py"):
        text = f"#!{sys.executable} -IS\n{(STAND_INS / stand_in).read_text()}"
        return str(write(f"bin/{name}", text, 0o755))

    def calls():
        log = root / "calls"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def install(*arguments, **keys):
        write_bundle(make_site(*arguments, **keys), root / "bundle")
        return boots.load(str(root / "bundle"))

    def boot(line="root=/dev/sda1 ro", microcode="0x2e", more="vendor_id\t: GenuineIntel\n"):
        monkeypatch.setattr(labels, "command_line", lambda: line)
        cpu = "cpu family\t: 6\nmodel\t\t: 60\nmodel name\t: X\nstepping\t: 1\n"
        write("proc/cpuinfo", f"{cpu}microcode\t: {microcode}\n{more}")

    for module, name, place in [
        (machine, "PROC", "proc"),
        (machine, "SYS", "sys"),
        (normal, "BOOT", "boot"),
        (normal, "NOTE", "lib/normal.json"),
        (preflight, "MODULES", "modules"),
        (programs, "PATH", "bin"),
        (request, "NOTE", "armed"),
        (grub_files, "_EFI_LINK", "grub2-efi.cfg"),
        (kexec, "_DEBIAN_DEFAULTS", "default-kexec"),
    ]:
        monkeypatch.setattr(module, name, str(root / place))
    # This /boot is a folder of this machine, whose file system no test may flush or freeze.
    shown = []
    monkeypatch.setattr(durable, "show_to_grub", shown.append)
    monkeypatch.setattr("syslog.syslog", lambda *_: None)
    release = os.uname().release
    image, initrd = write(f"boot/vmlinuz-{release}", "k"), write(f"boot/initrd.img-{release}", "rd")
    boot()
    yield SimpleNamespace(
        root=root,
        folder=str(root / "bundle"),
        image=image,
        initrd=initrd,
        write=write,
        provide=provide,
        calls=calls,
        install=install,
        boot=boot,
        shown=shown,
    )
    os.umask(umask)
