"""Saved text, in the forms that programs print and people paste."""

import io
import json
import re
import runpy
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mitigauge.audit.state.saved import LIMIT_MIB, load_state, parse_state
from mitigauge.errors import InputError
from mitigauge.node.state.verify import verify

# The made-up nodes are shared with the tests of the live reader.
MADE_UP = runpy.run_path(str(Path(__file__).parents[1] / "node/state/conftest.py"))
node, nodes = MADE_UP["node"], MADE_UP["nodes"]

FOLDER = "/sys/devices/system/cpu/vulnerabilities"
FORMS = {
    "grep": lambda n: n.grep() + n.cpuinfo(),
    "grep in the folder": lambda n: n.cpuinfo() + n.grep("./"),
    "tail": lambda n: n.tail() + n.cpuinfo(),
    "flat": lambda n: n.flat(),
    "tree": lambda n: n.tree(),
    "json": lambda n: n.json(indent=3),
    "nested json": lambda n: n.json(nested=True),
    "sorted json": lambda n: n.json(nested=True, sort_keys=True, indent=1),
    "french": lambda n: n.flat(word="Vulnérabilité ", flags="Drapeaux", colon="\xa0:"),
    "chinese": lambda n: n.flat(flags="标记", colon="："),
    "all at once": lambda n: n.tree() + n.grep() + n.cpuinfo(),
}


def by_terminal(text, width):
    lines = text.expandtabs().split("\n")
    return "\n".join(x[i : i + width] for x in lines for i in range(0, len(x) or 1, width))


def by_mail(text, width):
    return "\n".join(textwrap.fill(line, width) for line in text.split("\n"))


def stripped(text, width):
    return "\n".join(line.strip() for line in by_terminal(text, width).split("\n"))


def prefixed(text, prefix):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def assert_reads_as(state, node):
    assert state["vulnerabilities"] == node.lines
    assert (state["pti"], state["retpoline"]) == (node.pti, node.retpoline)
    assert state["mitigations_on"] == list(node.others)
    assert state["flags"] == node.state()["flags"]
    assert state["microcode"] in (None, node.microcode)


@pytest.mark.parametrize("form", FORMS)
def test_each_form(node, form):
    assert_reads_as(parse_state(FORMS[form](node)), node)


@given(
    form=st.sampled_from(list(FORMS)),
    wrap=st.sampled_from([by_terminal, by_mail, stripped]),
    width=st.integers(28, 200),
    prefix=st.sampled_from(["", "> ", ">> ", "> > ", "n01: ", " 0: ", "# ", "    "]),
    line_end=st.sampled_from(["\n", "\r\n", "\r\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_wrapping_prefixes_and_line_ends(node, form, wrap, width, prefix, line_end, encoding):
    text = f"[ada@n01 ~]$ ./show pti\n{wrap(FORMS[form](node), width)}\n[ada@n01 ~]$ \n"
    data = prefixed(text, prefix).replace("\n", line_end).encode(encoding)
    assert_reads_as(load_state(io.BytesIO(data), "text"), node)


def test_every_width_that_lscpu_wraps_at(node):
    for room in range(4, 70):
        assert_reads_as(parse_state(node.tree(room)), node)
        assert_reads_as(parse_state(re.sub(r" +\n", "\n", node.tree(room))), node)


@pytest.mark.parametrize(
    "paste",
    [
        lambda t: f"Is retpoline on?\n```console\n{t}```\nI set pti=on spectre_v2=retpoline\n",
        lambda t: t.replace("V", "\x1b[01;31m\x1b[KV\x1b[m\x1b[K").replace(":", "\x1b[36m:\x1b[m"),
        lambda t: t.replace("\n", "\n\n"),
        lambda t: t.replace("_", "\\_"),
        lambda t: t.replace("\n/", " /"),
        lambda t: "".join(f"{n:6}\t{x}\n" for n, x in enumerate(t.splitlines())),
        lambda t: prefixed(t, "2024-05-01T10:00:00.1234567Z "),
        lambda t: "".join(f"n1: {x}\nn2: {x}\n" for x in t.splitlines()),
        lambda t: by_terminal(prefixed(t, "n1: ") + prefixed(t, "n2: "), 61),
        lambda t: t + "[    0.1] Spectre V2 : Mitigation: LFENCE\n[    0.1] MDS: Vulnerable\n",
        lambda t: t + "I had expected meltdown: Mitigation: RFI Flush\n",
        lambda t: t.replace("Not affected", "Not affected   <-- no retpoline here"),
    ],
)
def test_pastes(node, paste):
    assert_reads_as(parse_state(paste(FORMS["grep"](node))), node)


@pytest.mark.parametrize(
    ("rest", "pti"),
    [
        (" p\nti fsgsbase", True),
        ("\npti\nfsgsbase", True),
        (" intel_\npt ibrs", False),
        (" xsaveo\npt\nibrs", False),
        ("\ngrep pti", False),
        ("\nthere is no pti", False),
        ("\nvmx flags : pti\nbugs : pti", False),
        ("\nBOOT_IMAGE=/vmlinuz pti=on\nquiet pti", False),
        (" ...", None),
    ],
)
def test_the_pti_flag(rest, pti):
    assert parse_state(f"meltdown:Not affected\nflags : fpu cx8 lahf_lm{rest}\n")["pti"] is pti


def test_lines_cut_short_cannot_tell(nodes):
    def cut(columns):
        return parse_state("".join(x[:columns] + "\n" for x in nodes["forced"].flat().splitlines()))

    assert cut(100)["pti"] is None
    assert "does not tell" in verify(cut(75), {"others_off": True}).faults[0]
    assert parse_state("spectre_v2:Mitigation: Full generic retp")["retpoline"] is None


@pytest.mark.parametrize("form", ["grep", "tail", "flat", "tree", "json"])
def test_names_and_wordings_of_the_future(nodes, form):
    new = {"a_b": "Mitigation: Flush it", "spectre_v2": "Mitigation: Retpolines; NEW on; IBRS_FW"}
    node = nodes["pti_retpoline"].but(new, others=("a_b",))
    assert_reads_as(parse_state(FORMS[form](node)), node)
    assert_reads_as(parse_state(node.tree(room=27)), node)


@pytest.mark.parametrize(
    ("text", "pti", "retpoline"),
    [
        (f"$ cat {FOLDER}/meltdown\nVulnerable\n", False, None),
        (f"{FOLDER}/spectre_v2\nVulnerable\n", None, False),
        (f"$ cat {FOLDER}/{{spectre_v2,meltdown}}\nNot affected\nVulnerable\n", False, False),
        (f"# cat {FOLDER}/meltdown {FOLDER}/mds\nVulnerable\nNot affected\n", False, None),
        (f"$ cat {FOLDER}/*\nVulnerable\nVulnerable\nVulnerable\n", False, False),
        ("Vulnerable\nMitigation: PTI\nVulnerable\nMitigation: Full retpoline\n", True, True),
        ("Not affected\nVulnerable\nVulnerable, STIBP: disabled\nNot affected\n", None, False),
    ],
)
def test_lines_without_names(text, pti, retpoline):
    state = parse_state(text)
    assert (state["pti"], state["retpoline"]) == (pti, retpoline)


def test_a_mitigation_without_a_name_stays_in_sight(nodes):
    state = parse_state("\n".join(nodes["default"].lines.values()))
    assert state["mitigations_on"] == ["spectre_v2", "unnamed_4"]


def test_kernel_command_line_and_cpu(nodes):
    uname = "Linux n1 6.1.0-9-amd64 #1 SMP x86_64 GNU/Linux\n"
    line = "BOOT_IMAGE=/vmlinuz root=/dev/sda1 ro quiet mitigations=off pti=on spectre_v2=retpoline"
    state = parse_state(by_terminal(f"{uname}{line}\n{nodes['ibrs'].cpuinfo()}", 50))
    assert (state["kernel"], state["cmdline"]) == ("6.1.0-9-amd64", line)
    assert (state["pti"], state["retpoline"], state["microcode"]) == (None, None, "0x1000065")
    assert (state["cpu"]["signature"], state["cpu"]["count"]) == ("6-60-1", 2)


def test_cpus_of_one_node_on_two_revisions(nodes):
    state = parse_state(nodes["baseline"].cpuinfo(["0x2e", "0x03C"]))
    assert (state["microcode"], state["microcodes"]) == (None, ["0x2e", "0x3c"])


def test_our_own_json(node):
    state = node.state(cmdline="ro quiet", virtual=False, emulated=False)
    text = json.dumps(state, indent=2)
    assert parse_state(f"$ mitigauge state --json\n{prefixed(text, 'n1: ')}\n$ ") == state
    assert parse_state(json.dumps(state, sort_keys=True)) == state
    assert_reads_as(parse_state(stripped(text, 40)), node)


@given(order=st.randoms(use_true_random=True))
def test_our_own_json_with_its_keys_in_any_order(node, order):
    state = node.state(cmdline="ro quiet", virtual=False, emulated=False)
    shuffled = dict(order.sample(list(state.items()), len(state)))
    assert parse_state(json.dumps({"hostname": "login", "result": shuffled}, indent=2)) == state


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda a, b: a.grep() + b.flat(), "disagree about meltdown"),
        (lambda a, b: a.cpuinfo() + b.cpuinfo(), "One list of CPU flags has pti"),
        (lambda a, b: a.grep() + b.cpuinfo(), "The CPU flags have pti"),
        (lambda a, b: a.cpuinfo() + a.cpuinfo(["0x3c"]), "microcode of CPU 0"),
        (lambda a, b: prefixed(a.grep(), "n1: ") + prefixed(b.grep(), "n2: "), "n2: Mitigation"),
        (lambda a, b: "0: microcode : 0x2e\n1: microcode : 0x3c\n", "about microcodes"),
        (lambda a, b: f"uname -r\n6.1.0\n{a.grep()}uname -r\n6.2.0\n", "about the kernel"),
        (lambda a, b: json.dumps(a.state()) + json.dumps(b.state()), "disagree about meltdown"),
        (lambda a, b: json.dumps(a.state() | {"pti": True}), "but the rest shows false"),
        (lambda a, b: json.dumps(a.state() | {"flags": 3}), 'wrong "flags"'),
        (lambda a, b: json.dumps(a.state(cpu={"count": "n/a"})), 'wrong "count"'),
        (lambda a, b: json.dumps(a.state(), indent=1)[:400], "broken or cut"),
        (lambda a, b: "", "no vulnerability lines"),
        (lambda a, b: "Meltdown is bad, and pti=on is the Mitigation: use it.", "no vulnerability"),
        (lambda a, b: "Vulnerable\nNot affected\n", "no vulnerability lines"),
        (lambda a, b: f"cat: {FOLDER}/meltdown: No such file or directory", "no vulnerability"),
        (lambda a, b: "bugs : cpu_meltdown spectre_v2\nFlags: fp asimd\n", "no vulnerability"),
    ],
)
def test_refused(nodes, make, said):
    with pytest.raises(InputError, match=r"from saved\.txt") as error:
        parse_state(make(nodes["baseline"], nodes["pti_retpoline"]), "saved.txt")
    assert said in str(error.value)


OLDER = "meltdown:Mitigation: PTI\nspectre_v1:Vulnerable\nspectre_v2:Mitigation: Retpolines\n"
NEWER = "gather_data_sampling:Mitigation: Microcode\n" + OLDER
NO_FILES = f"grep: {FOLDER}/*: No such file or directory\n"
SHELLS = {
    "clush -b": lambda name, text: f"{'-' * 15}\n{name} (2)\n{'-' * 15}\n{text}",
    "dshbak": lambda name, text: f"{'-' * 16}\n{name}\n{'-' * 16}\n{text}",
    "xcoll": lambda name, text: f"{'=' * 36}\n{name}\n{'=' * 36}\n{text}\n",
    "ansible": lambda name, text: f"{name} | CHANGED | rc=0 >>\n{text}",
    "pssh": lambda name, text: f"[1] 09:30:00 [SUCCESS] {name}\n{text}",
    "pdsh": lambda name, text: prefixed(text, f"{name}: "),
}


@pytest.mark.parametrize("shell", SHELLS.values(), ids=SHELLS)
class TestSeveralNodes:
    def test_those_that_agree_give_one_state(self, shell):
        assert parse_state(shell("c[1-2]", NEWER) + shell("c7", NEWER)) == parse_state(NEWER)

    @pytest.mark.parametrize(
        "odd", [OLDER, NO_FILES, NO_FILES + "microcode : 0x2e\n", "ssh: connect to host: refused\n"]
    )
    def test_the_odd_one_is_named(self, shell, odd):
        parts = [shell("c[1-2]", NEWER + "microcode : 0x2e\n"), shell("c7", odd)]
        for text in "".join(parts), "".join(reversed(parts)):
            with pytest.raises(InputError, match="c7"):
                parse_state(text)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (prefixed(NEWER, "c1: ") + "clush: c7: command timeout\n", "c7, which did not answer"),
        (prefixed(NEWER, "c1: ") + "pdsh@a: c7: ssh exited with exit code 255\n", "c7, which did"),
        (NEWER + OLDER, "not all have a gather_data_sampling line"),
        (OLDER + NEWER, "not all have a gather_data_sampling line"),
        (NEWER + NO_FILES, "a node has no vulnerability files"),
        ("  + mds: Not affected\n  + meltdown: Mitigation of PTI\n", "its meltdown line"),
        ("flags : fpu\nmds: Not affected + meltdown: Mitigation of PTI\n", "its mds line"),
        ("mds: Vulnerable; SMT vulnerable + meltdown: Mitigation of PTI\n", "its meltdown line"),
        (OLDER + "meltdown: Mitigation of PTI\n", "its meltdown line"),
        (OLDER + f"{FOLDER}/new_one:Hardened\n", "its new_one line"),
        (OLDER + f"==> {FOLDER}/mds <==\nMitig", "its mds line"),
        (OLDER + f"grep: {FOLDER}/l1tf: Permission denied\n", "its l1tf line"),
        (
            "Vulnerability Mds: Vulnerable\nVulnerability Spectre v2: Schutz",
            "its Spectre v2 line",
        ),
    ],
)
def test_what_cannot_be_read_whole_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        parse_state(text)


def test_one_line_asked_for_again_is_not_another_node(nodes):
    node = nodes["default"]
    again = "".join(x for x in node.grep().splitlines(True) if "spectre" in x or "melt" in x)
    assert_reads_as(parse_state(node.flat() + again), node)
    assert_reads_as(parse_state(node.cpuinfo() + node.grep() + again.splitlines()[0]), node)


def test_no_line_without_a_name_is_dropped(node):
    lines = parse_state("\n".join(node.lines.values()))["vulnerabilities"]
    assert sorted(lines.values()) == sorted(node.lines.values())


def test_endless_input_is_refused_at_the_limit():
    with open("/dev/zero", "rb") as endless, pytest.raises(InputError, match=f"{LIMIT_MIB} MiB"):
        load_state(endless, "zeros")


@given(form=st.sampled_from(list(FORMS)), start=st.integers(0, 900), length=st.integers(0, 900))
def test_a_part_of_a_paste_never_says_the_opposite(node, form, start, length):
    lines = by_terminal(FORMS[form](node), 1000)[start : start + length].split("\n")[1:-1]
    try:
        state = parse_state("\n".join(lines))
    except InputError:
        return
    assert state["pti"] in (None, node.pti)
    assert state["retpoline"] in (None, node.retpoline)


def test_escapes_in_lscpus_json(nodes):
    text = nodes["forced"].json(indent=1).replace("md_clear", r"\u001b[1mmd_clear\u001b[m\t")
    assert_reads_as(parse_state(text), nodes["forced"])
