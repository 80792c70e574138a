"""From the states that the switches give to parts that hold no work twice."""

import itertools

import pytest

from mitigauge.attribution.switches import read

CLEARING = "Mitigation: Clear CPU buffers; SMT vulnerable"
OPEN = "Vulnerable; SMT vulnerable"


def shape(findings):
    return [(p.title, p.within or p.counted) for p in findings.parts]


def notes(findings, kind):
    return {note.mitigations: note.text for note in findings.notes if note.kind == kind}


@pytest.mark.parametrize("guest", ["haswell_server", "zen2"])
def test_each_mitigation_of_a_guest_is_counted_exactly_once(node, guest):
    findings = node(guest).discover()
    counted = itertools.chain(*(part.mitigations for part in findings.parts if part.counted))
    on = [name for name, reading in read(node(guest).state()).items() if reading.is_on]
    assert sorted(counted) == sorted(on) == sorted(findings.total.mitigations)


def test_mds_and_mmio_do_nothing_alone_and_become_a_group(node):
    findings = node("haswell_server").discover()
    group = next(part for part in findings.parts if "mds" in part.mitigations)
    assert (group.title, group.configuration) == ("MDS + MMIO", "without_buffer_clearing")
    assert {"CVE-2018-12130", "CVE-2022-21123"} <= set(group.cves)
    assert "CVE-2019-11135" not in group.cves, "this CPU has no TAA to expose"
    assert "Alone, mds=off or mmio_stale_data=off" in notes(findings, "grouped")["mds", "mmio"]


def test_retbleed_and_srso_share_a_return_thunk_though_each_line_obeys_its_switch(node):
    titles = [part.title for part in node("zen2").discover().parts]
    assert titles == ["Spectre v1", "Spectre v2", "Retbleed + SRSO", "SSB"]


def test_bhi_is_exposed_with_the_retpolines_that_closed_it(node):
    parts = {part.configuration: part for part in node("haswell_server").discover().parts}
    assert "CVE-2022-0001" in parts["without_spectre_v2"].cves
    assert parts["without_pti"].cves == ("CVE-2017-5754",)


def test_mds_alone_needs_no_group(node):
    off = {"mds": OPEN}
    alone = node({"production": {"mds": CLEARING}, "without_all": off, "without_mds": off})
    assert shape(alone.discover()) == [("MDS", True)]
    assert list(alone.seen) == ["without_all", "without_mds"]


def test_a_line_that_reads_off_while_another_does_its_work_is_no_part(node):
    both = {"mds": OPEN, "tsx_async_abort": "Vulnerable"}
    boots = {
        "production": dict.fromkeys(both, CLEARING),
        "without_mds": {"mds": OPEN},
        "without_taa": {"tsx_async_abort": "Vulnerable"},
        "without_buffer_clearing": both,
        "without_all": both,
    }
    assert shape(node(boots).discover()) == [("MDS + TAA", True)]


# The nodes below are written from the kernel's source: emulation has no IBRS, IBPB or firmware.
def spectre_v2(first, user="IBPB: conditional", pbrsb="Not affected", bhi="Not affected"):
    return {"spectre_v2": f"{first}; {user}; PBRSB-eIBRS: {pbrsb}; BHI: {bhi}"}


def test_what_spectre_v2_drags_along_is_shown_within_it(node):
    eibrs, sequence = "Mitigation: Enhanced / Automatic IBRS", {"pbrsb": "SW sequence"}
    loop = {"bhi": "SW loop, KVM: SW loop"}
    retbleed_off = {"retbleed": "Vulnerable"}
    all_off = spectre_v2("Vulnerable", "IBPB: disabled", "Vulnerable", "Vulnerable") | retbleed_off
    boots = {
        "production": spectre_v2(eibrs, **sequence, **loop)
        | {"retbleed": "Mitigation: Enhanced IBRS"},
        "without_all": all_off,
        "without_spectre_v2": all_off,
        "without_spectre_v2_user": spectre_v2(eibrs, "IBPB: disabled", **sequence, **loop),
        "without_bhi": spectre_v2(eibrs, **sequence, bhi="Vulnerable"),
        "without_retbleed": retbleed_off,
    }
    findings = node(boots).discover()
    assert shape(findings) == [
        ("Spectre v2 + 4 more", True),
        ("IBPB/STIBP", "without_spectre_v2"),
        ("BHI", "without_spectre_v2"),
    ]
    assert "Alone, retbleed=off leaves the work on" in findings.notes[0].text


def test_a_mitigation_that_takes_another_s_place_is_named(node):
    all_off = spectre_v2("Vulnerable", "IBPB: disabled") | {"retbleed": "Vulnerable"}
    boots = {
        "production": spectre_v2("Mitigation: IBRS", "IBPB: disabled")
        | {"retbleed": "Mitigation: IBRS"},
        "without_all": all_off,
        "without_spectre_v2": all_off,
        "without_retbleed": all_off | spectre_v2("Mitigation: Retpolines", "IBPB: disabled"),
    }
    findings = node(boots).discover()
    assert shape(findings) == [("Spectre v2 + Retbleed", True), ("Retbleed", "without_spectre_v2")]
    assert "changes to: Mitigation: Retpolines" in notes(findings, "altered")["spectre_v2",]


def test_switches_that_overlap_are_joined_under_their_family(node):
    retpolines, unret = "Mitigation: Retpolines", "Mitigation: untrained return thunk"
    all_off = spectre_v2("Vulnerable", "STIBP: disabled") | {"retbleed": "Vulnerable"}
    boots = {
        "production": spectre_v2(retpolines, "STIBP: always-on") | {"retbleed": unret},
        "without_all": all_off,
        "without_spectre_v2": spectre_v2("Vulnerable", "STIBP: disabled"),
        "without_spectre_v2_user": {},
        "without_retbleed": all_off | spectre_v2(retpolines, "STIBP: conditional"),
        "without_branch_defences": all_off,
    }
    assert shape(node(boots).discover()) == [
        ("Spectre v2 + IBPB/STIBP + Retbleed", True),
        ("Spectre v2 + IBPB/STIBP", "without_branch_defences"),
        ("Retbleed", "without_branch_defences"),
    ]


def test_an_overlap_with_no_family_stays_out_of_the_sum(node):
    ssb, srbds = {"spec_store_bypass": "Vulnerable"}, {"srbds": "Vulnerable"}
    mds = {"mds": OPEN}
    boots = {
        "production": dict.fromkeys([*ssb, *srbds, *mds], "Mitigation: Microcode"),
        "without_all": ssb | srbds | mds,
        "without_ssb": ssb | mds,
        "without_srbds": srbds | mds,
        "without_mds": {},
    }
    findings = node(boots).discover()
    assert shape(findings) == [("SSB + MDS", True), ("SRBDS + MDS", False)]
    assert list(notes(findings, "overlaps")) == [("mds", "srbds")]
    assert list(notes(findings, "not_separated")) == [("srbds",)]


def test_locked_unknown_and_deaf_mitigations_get_a_note_and_never_a_zero(node):
    on = "Mitigation: Microcode"
    boots = {
        "production": {
            "meltdown": "Mitigation: PTI",
            "gather_data_sampling": f"{on} (locked)",
            "srbds": on,
            "novel": on,
            "stubborn": on,
            "old_microcode": "Vulnerable",
            "spectre_v2": "Vulnerable; XYZ: SW loop; ABC: Not affected",
        },
        "without_all": dict.fromkeys(["meltdown", "srbds", "novel", "spectre_v2"], "Vulnerable"),
        "without_pti": {"meltdown": "Vulnerable"},
        "without_srbds": {},
    }
    findings = node(boots).discover()
    assert shape(findings) == [("PTI", True)]
    assert {(note.kind, *note.mitigations) for note in findings.notes} == {
        ("locked", "gds"),
        ("not_separated", "srbds"),
        ("unknown", "novel"),
        ("unknown", "spectre_v2: XYZ"),
        ("unknown", "stubborn"),
        ("stays_on", "stubborn"),
    }
    assert notes(findings, "unknown")["novel",].endswith("Its cost is in the unexplained part.")


def test_pti_forced_on_a_cpu_that_is_not_affected_is_on(node):
    forced = node({"production": {"meltdown": "Not affected"}}).state(pti=True)
    assert read(forced)["pti"].is_on
