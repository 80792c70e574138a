"""What each of the kernel's wordings means."""

import pytest

from mitigauge.node.state.lines import is_on, is_weaker, pti_of, retpoline_of


@pytest.mark.parametrize(
    ("text", "retpoline", "more"),
    [
        ("Vulnerable; IBPB: disabled; STIBP: disabled; PBRSB-eIBRS: Vulnerable", False, False),
        ("Vulnerable, IBPB: conditional, STIBP: disabled", False, True),
        ("Vulnerable; BHI: Vulnerable, KVM: SW loop", False, True),
        ("Not affected", False, False),
        ("Mitigation: None", False, False),
        ("Mitigation: Retpolines; IBRS_FW; RSB filling; BHI: Retpoline", True, False),
        ("Mitigation: Retpolines; IBPB: disabled; PBRSB-eIBRS: SW sequence", True, False),
        ("Mitigation: Retpolines; IBPB: conditional; STIBP: disabled", True, True),
        ("Mitigation: Retpolines; STIBP: always-on", True, True),
        ("Mitigation: Retpolines; BHI: BHI_DIS_S", True, True),
        ("Mitigation: Full generic retpoline, IBPB, IBRS_FW", True, False),
        ("Mitigation: Full generic retpoline - vulnerable module loaded", True, False),
        ("Vulnerable: Retpoline without IBPB", True, False),
        ("Mitigation: Enhanced IBRS + Retpolines", True, True),
        ("Mitigation: IBRS; RSB filling; BHI: Retpoline", False, True),
        ("Mitigation: Enhanced / Automatic IBRS", False, True),
        ("Vulnerable: eIBRS with unprivileged eBPF", False, True),
        ("Mitigation: Full AMD retpoline", False, True),
        ("Vulnerable: LFENCE", False, True),
        ("Vulnerable: Minimal generic ASM retpoline", False, False),
        ("Mitigation: CSV2, BHB", False, True),
        ("Mitigation: CSV2, but not BHB", False, False),
    ],
)
def test_spectre_v2(text, retpoline, more):
    assert (retpoline_of(text), is_on("spectre_v2", text)) == (retpoline, more)


@pytest.mark.parametrize(
    ("name", "text", "on"),
    [
        ("l1tf", "Mitigation: PTE Inversion", False),
        ("l1tf", "Mitigation: PTE Inversion; VMX: conditional cache flushes, SMT disabled", True),
        ("itlb_multihit", "KVM: Mitigation: VMX unsupported", False),
        ("itlb_multihit", "KVM: Mitigation: Split huge pages", True),
        ("spectre_v1", "Mitigation: __user pointer sanitization", False),
        ("spectre_v1", "Mitigation: usercopy/swapgs barriers and __user pointer", True),
        ("spectre_v1", "Vulnerable: usercopy barriers only; no swapgs barriers", False),
        ("mds", "Vulnerable: Clear CPU buffers attempted, no microcode", True),
        ("mds", "Vulnerable; SMT disabled", False),
        ("tsx_async_abort", "Mitigation: TSX disabled", False),
        ("spec_rstack_overflow", "Mitigation: SMT disabled", False),
        ("spec_rstack_overflow", "Vulnerable: Safe RET, no microcode", True),
        ("spec_rstack_overflow", "Vulnerable: Microcode, no safe RET", False),
        ("gather_data_sampling", "Mitigation: Microcode (locked)", True),
        ("gather_data_sampling", "Unknown: Dependent on hypervisor status", False),
        ("indirect_target_selection", "Mitigation: Vulnerable, KVM: Not affected", False),
        ("indirect_target_selection", "Mitigation: Aligned branch/return thunks", True),
        ("old_microcode", "Vulnerable", False),
        ("meltdown", "Mitigation: PTI", False),
        ("meltdown", "Mitigation: RFI Flush", True),
        ("next_year", "Mitigation: Something new", True),
        ("next_year", "Words never seen", True),
    ],
)
def test_what_is_on(name, text, on):
    assert is_on(name, text) is on


@pytest.mark.parametrize(
    ("meltdown", "flags", "pti"),
    [
        ("Mitigation: PTI", ["fpu"], True),
        ("Not affected", ["fpu", "pti"], True),
        (None, ["fpu", "kaiser"], True),
        ("Not affected", ["fpu"], False),
        ("Vulnerable", [], False),
        ("Not affected", [], None),
        (None, ["fpu"], None),
        ("Unknown (XEN PV detected, hypervisor mitigation required)", ["fpu"], None),
    ],
)
def test_pti(meltdown, flags, pti):
    assert pti_of(meltdown, flags) is pti


@pytest.mark.parametrize(
    ("before", "now", "weaker"),
    [
        ("Mitigation: Microcode", "Vulnerable", True),
        ("Mitigation: Microcode", "", True),
        ("Not affected", "Unknown: No mitigations", True),
        ("Mitigation: IBRS; IBPB: conditional", "Mitigation: IBRS; IBPB: disabled", True),
        ("Mitigation: IBRS; BHI: SW loop", "Mitigation: IBRS; BHI: Vulnerable", True),
        ("Mitigation: Retpolines", "Mitigation: IBRS; STIBP: disabled", False),
        ("Mitigation: Microcode", "Not affected", False),
        ("Vulnerable: No microcode", "Mitigation: Microcode", False),
        ("Vulnerable: No microcode", "Vulnerable", False),
    ],
)
def test_weaker(before, now, weaker):
    assert is_weaker(now, before) is weaker
