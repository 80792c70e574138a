"""Which kernel arguments weaken a boot, by Linux's kernel-parameters.txt."""

import json

import pytest

from mitigauge.node import arguments
from mitigauge.settings.configurations import resolve
from mitigauge.settings.mitigations import catalogue, flavours, rules, switching_off, weakening

OFF = {
    "x86": "pti=off nopti nospectre_v1 nospectre_v2 spectre_v2=off spectre_v2_user=off "
    "spectre_bhi=off retbleed=off spec_rstack_overflow=off indirect_target_selection=off "
    "vmscape=off spec_store_bypass_disable=off nospec_store_bypass_disable l1tf=off mds=off "
    "tsx_async_abort=off mmio_stale_data=off reg_file_data_sampling=off tsa=off srbds=off "
    "gather_data_sampling=off",
    "vendors": "nokaiser pax_nouderef noibrs noibpb noretpoline",
    "arm64": "kpti=0 kpti=off kpti=n ssbd=force-off nospectre_bhb",
    "powerpc": "no_rfi_flush no_entry_flush no_uaccess_flush no_stf_barrier",
    "s390": "nobp=0 nospec",
    "modules": "kvm.nx_huge_pages=off kvm.nx_huge_pages=never kvm.nx-huge-pages=N "
    "kvm-intel.vmentry_l1d_flush=never kvm_intel.vmentry_l1d_flush=never",
    "all at once": "mitigations=off mitigations=auto,no_user_kernel mitigations=,no_guest_host "
    "mitigations=auto,nosmt,no_cross_thread",
    "spellings": 'spectre-v2=off no-rfi-flush "mds=off" mds="off" "nopti" nopti=1 nospectre_v2=on',
}
MAY_WEAKEN = (
    "tsx=on clearcpuid=spec_ctrl clearcpuid=235 setcpuid=bhi_ctrl kvm.mitigate_smt_rsb=0 "
    "dis_ucode_ldr microcode=dis_ucode_ldr microcode=force_minrev,dis_ucode_ldr "
    "spectre_v2=retpoline,lfence spectre_v2=retpoline spectre_bhi=vmexit tsa=user tsa=vm "
    "indirect_target_selection=vmexit spec_rstack_overflow=microcode "
    "spec_rstack_overflow=ibpb-vmexit spec_store_bypass_disable=prctl kpti=force mds=new-value"
)
HARMLESS = (
    "transparent_hugepage=never nosmt nosmt=force isolcpus=1-3 nohz_full=1-3 iommu=off nopcid "
    "numa_balancing=disable kvm.nx_huge_pages_recovery_ratio=0 site.note=mds=off "
    'mitigations=auto mitigations=auto,nosmt pti=on pti="on" kpti=1 nobp=1 tsx=off tsx=auto '
    "ssbd=force-on ssbd=kernel l1tf=flush l1tf=full,force mds=full,nosmt retbleed=auto,nosmt "
    "spec_rstack_overflow=safe-ret gather_data_sampling=force l1d_flush=on vmscape=ibpb "
    "kvm-intel.vmentry_l1d_flush=always kvm.nx_huge_pages=force microcode=force_minrev"
)


@pytest.mark.parametrize("word", " ".join(OFF.values()).split())
def test_it_switches_a_mitigation_off(word):
    assert weakening([word]) == switching_off([word]) == [word]


@pytest.mark.parametrize("word", MAY_WEAKEN.split())
def test_it_may_weaken_some_machines(word):
    assert (weakening([word]), switching_off([word])) == ([word], [])


@pytest.mark.parametrize("word", HARMLESS.split())
def test_it_is_harmless(word):
    assert weakening([word]) == []


def test_a_node_decides_alike_from_json():
    words = ["quiet", "tsx=on", "mds=full", "--", "nopti"]
    assert arguments.weakening(words, json.loads(json.dumps(rules()))) == ["tsx=on", "nopti"]


def test_the_table_agrees_with_itself_and_with_the_flavours():
    assert all(name == arguments.name_of(name) for name in rules())
    assert set(catalogue().order) < set(catalogue().mitigation)
    for each in catalogue().mitigation.values():
        assert all(arguments.name_of(word) in each.all_switches()[0] for word in each.off)
    for flavour in flavours().values():
        words = flavour.arguments(pti=False, retpoline=False)
        assert switching_off(words) == list(words)


def test_the_command_line_of_a_papers_configuration():
    assert " ".join(resolve(None, ["pti_retpoline"])[0].arguments) == (
        "pti=on spectre_v2=retpoline,generic nospectre_v1 spectre_v2_user=off "
        "spec_store_bypass_disable=off l1tf=off mds=off tsx_async_abort=off mmio_stale_data=off "
        "reg_file_data_sampling=off srbds=off retbleed=off spec_rstack_overflow=off "
        "gather_data_sampling=off spectre_bhi=off indirect_target_selection=off tsa=off "
        "vmscape=off kvm.nx_huge_pages=off dis_ucode_ldr"
    )
