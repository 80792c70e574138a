"""The data that passes between the login node and the compute nodes. Each is JSON as it stands."""

import sys
from typing import Dict, List, Optional

if sys.version_info >= (3, 8):
    from typing import TypedDict
else:

    class TypedDict(dict):
        def __init_subclass__(cls, total=True):
            pass


class Cpu(TypedDict):
    vendor: Optional[str]
    name: Optional[str]
    #: Family, model and stepping, in decimal: "6-63-2".
    signature: Optional[str]
    count: Optional[int]


class Bios(TypedDict):
    vendor: Optional[str]
    version: Optional[str]
    date: Optional[str]


class Settings(TypedDict):
    smt: Optional[bool]
    turbo: Optional[bool]
    governor: Optional[str]
    min_khz: Optional[int]
    max_khz: Optional[int]
    numa_nodes: Optional[int]
    transparent_hugepages: Optional[str]
    hugepages: Optional[int]


class State(TypedDict):
    """What a node is running. None or empty means that it cannot be told."""

    pti: Optional[bool]
    retpoline: Optional[bool]
    #: None where the CPUs differ; `microcodes` has every revision.
    microcode: Optional[str]
    microcodes: List[str]
    kernel: Optional[str]
    cmdline: Optional[str]
    boot_id: Optional[str]
    hostname: Optional[str]
    architecture: Optional[str]
    #: The text of each file in /sys/devices/system/cpu/vulnerabilities/.
    vulnerabilities: Dict[str, str]
    #: The lines that show a mitigation at work, other than PTI and retpolines.
    mitigations_on: List[str]
    cpu: Cpu
    flags: List[str]
    bios: Bios
    settings: Settings
    virtual: Optional[bool]
    emulated: Optional[bool]


class Changed(TypedDict):
    """What a boot's switches were found to change from production."""

    lines: Dict[str, str]
    pti: Optional[bool]


class Expectation(TypedDict, total=False):
    """The state that a configuration must show. A key that is absent is not verified."""

    configuration: str
    pti: Optional[bool]
    retpoline: Optional[bool]
    #: For `pti` and `retpoline`: the names of the arguments that can explain a fault.
    switches: Dict[str, List[str]]
    #: No mitigation may be on but PTI, retpolines and those in `locked`.
    others_off: bool
    locked: List[str]
    #: The revision for each CPU signature.
    microcode: Dict[str, str]
    #: "old" or "new".
    microcode_role: str
    #: A glob for `uname -r`.
    release: str
    flags_absent: List[str]
    #: Words that must be on the kernel's command line.
    arguments: List[str]
    bios: Bios
    #: The same kernel and lines as this state, apart from `changed`.
    like: State
    changed: Changed
    no_weaker_than: State
