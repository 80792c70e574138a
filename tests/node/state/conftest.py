"""Small nodes of our own making, and the ways that programs print them."""

import json
from dataclasses import dataclass, replace

import pytest

from mitigauge.node.state import make_state

FOLDER = "/sys/devices/system/cpu/vulnerabilities"
FLAGS = (
    "fpu vme de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat sse sse2 ht syscall nx lm "
    "constant_tsc nopl pni ssse3 fma cx16 {pcid}sse4_2 movbe avx rdrand lahf_lm abm invpcid_single "
    "{pti}virt_ssbd fsgsbase avx2 smep intel_pt xsaveopt arat md_clear"
)


@dataclass(frozen=True)
class Node:
    lines: dict
    pti_flag: bool
    pti: bool
    retpoline: bool
    others: tuple = ()
    microcode: str = "0x2e"
    pcid: bool = True

    def but(self, lines=(), **keys):
        return replace(self, lines=self.lines | dict(lines), **keys)

    @property
    def flags(self):
        return FLAGS.format(pti="pti " * self.pti_flag, pcid="pcid " * self.pcid)

    def state(self, **known):
        cpu = {"vendor": "GenuineIntel", "name": "X", "signature": "6-60-1", "count": 2}
        known = {"kernel": "6.1.0-9-amd64", "hostname": "n014", "boot_id": "a", "cpu": cpu} | known
        return make_state(self.lines, self.flags.split(), [self.microcode]) | known

    def cpuinfo(self, microcodes=None):
        return "".join(
            f"processor\t: {number}\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 60\n"
            f"model name\t: Some Xeon\nstepping\t: 1\nmicrocode\t: {revision}\nwp\t\t: yes\n"
            f"flags\t\t: {self.flags}\nvmx flags\t: vnmi ept_ad\nbugs\t\t: cpu_meltdown mds\n\n"
            for number, revision in enumerate(microcodes or [self.microcode] * 2)
        )

    def grep(self, folder=FOLDER + "/"):
        return "".join(f"{folder}{name}:{text}\n" for name, text in self.lines.items())

    def tail(self):
        return "".join(f"==> {FOLDER}/{name} <==\n{text}\n\n" for name, text in self.lines.items())

    def fields(self, word="Vulnerability ", flags="Flags", colon=":"):
        """As lscpu has them: it takes the colons out of a line that opens with Mitigation."""
        yield "Architecture" + colon, "x86_64"
        yield flags + colon, self.flags
        for name, text in self.lines.items():
            if text.startswith("Mitigation"):
                text = "Mitigation;" + text.removeprefix("Mitigation:").replace(":", "")
            yield word + name.replace("_", " ").capitalize() + colon, text

    def flat(self, **words):
        return "".join(f"{label:44}{text}\n" for label, text in self.fields(**words))

    def tree(self, room=1000):
        rows = []
        for place, (label, text) in enumerate(self.fields(word="")):
            rows += ["Vulnerabilities:"] * (place == 2)
            for start in range(0, len(text), room):
                rows.append(f"  {'' if start else label:28}{text[start : start + room]}")
        return "\n".join([*rows, ""])

    def json(self, nested=False, **options):
        rows = [{"field": f, "data": d} for f, d in self.fields("" if nested else "Vulnerability ")]
        if nested:
            rows[2:] = [{"field": "Vulnerabilities:", "data": None, "children": rows[2:]}]
        return json.dumps({"lscpu": rows}, **options) + "\n"


BASELINE = Node(
    {
        "gather_data_sampling": "Not affected",
        "itlb_multihit": "KVM: Mitigation: VMX disabled",
        "l1tf": "Mitigation: PTE Inversion; VMX: vulnerable",
        "mds": "Vulnerable; SMT vulnerable",
        "meltdown": "Vulnerable",
        "spectre_v1": "Vulnerable: __user pointer sanitization and usercopy barriers only; "
        "no swapgs barriers",
        "spectre_v2": "Vulnerable; IBPB: disabled; STIBP: disabled; BHI: Vulnerable",
    },
    pti_flag=False,
    pti=False,
    retpoline=False,
)
RETPOLINES = "Mitigation: Retpolines; IBPB: disabled; IBRS_FW; RSB filling; BHI: Retpoline"
BOTH = BASELINE.but(
    {"meltdown": "Mitigation: PTI", "spectre_v2": RETPOLINES},
    pti_flag=True,
    pti=True,
    retpoline=True,
)
NODES = {
    "baseline": BASELINE,
    "pti_retpoline": BOTH,
    "default": BOTH.but(
        {
            "mds": "Vulnerable: Clear CPU buffers attempted, no microcode; SMT Host state unknown",
            "spectre_v2": "Mitigation: Enhanced / Automatic IBRS + Retpolines; IBPB: conditional",
        },
        others=("mds", "spectre_v2"),
    ),
    "forced": BASELINE.but({"meltdown": "Not affected"}, pti_flag=True, pti=True, pcid=False),
    "ibrs": BASELINE.but(
        {"meltdown": "Not affected", "spectre_v2": "Mitigation: IBRS; RSB filling; BHI: Retpoline"},
        others=("spectre_v2",),
        microcode="0x1000065",
    ),
}


@pytest.fixture(scope="session")
def nodes():
    return NODES


@pytest.fixture(scope="session", params=NODES)
def node(request):
    return NODES[request.param]
