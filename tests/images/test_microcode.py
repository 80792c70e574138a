import json
import re
import shutil
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mitigauge.errors import InputError
from mitigauge.images import microcode
from mitigauge.node.boot import ucode

IUCODE_TOOL = shutil.which("iucode_tool", path="/usr/sbin:/usr/bin:/sbin")
needs_iucode_tool = pytest.mark.skipif(not IUCODE_TOOL, reason="iucode-tool is not installed")


def amd_container(*patches):
    table = b"".join(struct.pack("<I8xH2x", cpuid, key) for cpuid, key, _ in patches) + bytes(16)
    data = b"DMA\0" + struct.pack("<II", 0, len(table)) + table
    for _, key, revision in patches:
        data += struct.pack("<II", 1, 128) + struct.pack("<II16xH102x", 0x12182023, revision, key)
    return data


AMD = amd_container((0x830F10, 0x8310, 0x830107C), (0xA00F11, 0xA011, 0xA0011D5))


def as_dat(update):
    words = [f"0x{word:08x}," for (word,) in struct.iter_unpack("<I", update)]
    rows = ("\t".join(words[start : start + 4]) for start in range(0, len(words), 4))
    return "/*\n/\tA notice, 0x1234.\n*/\n/* m32306c1.inc */\n" + "\n".join(rows) + "\n"


def listed_by_iucode_tool(*arguments):
    text = subprocess.check_output([IUCODE_TOOL, "--list-all", *arguments], text=True)
    rows = re.findall(r"sig (\w+), pf_mask (\w+), ([\d-]+), rev (\w+)", text)
    return {
        ucode.Update(*(int(n, 16) for n in (sig, mask, rev)), date) for sig, mask, date, rev in rows
    }


def test_lists_and_writes_both_vendors(tmp_path, mitigauge, intel_update):
    (tmp_path / "intel").write_bytes(intel_update(cpuid=0x306F2, others=[0x906A3]))
    (tmp_path / "amd é.bin").write_bytes(AMD)
    (tmp_path / "amd é.bin.asc").write_text("a signature")
    image = tmp_path / "early.img"
    done = mitigauge("microcode", tmp_path, "--output", image)
    assert [line.split() for line in done.stdout.splitlines()] == [
        ["vendor", "cpuid", "cpu", "platforms", "revision", "date"],
        ["AMD", "0x00830f10", "23-49-0", "-", "0x830107c", "2023-12-18"],
        ["AMD", "0x00a00f11", "25-1-1", "-", "0xa0011d5", "2023-12-18"],
        ["Intel", "0x000306f2", "6-63-2", "0x32", "0x3c", "2018-01-19"],
        ["Intel", "0x000906a3", "6-154-3", "0x01", "0x3c", "2018-01-19"],
    ]
    for vendor, name in [("GenuineIntel", "intel"), ("AuthenticAMD", "amd é.bin")]:
        command = ["cpio", "-i", "--to-stdout", f"kernel/x86/microcode/{vendor}.bin"]
        content = subprocess.check_output(command, input=image.read_bytes())
        assert content == (tmp_path / name).read_bytes()
        assert image.read_bytes().index(content) % 16 == 0
    assert len(json.loads(mitigauge("microcode", image, "--json").stdout)["updates"]) == 4


@needs_iucode_tool
def test_iucode_tool_agrees_and_its_images_are_read(tmp_path, intel_update):
    (tmp_path / "update").write_bytes(intel_update(others=[0x906A3]) + intel_update(cpuid=0xF41))
    (source,) = microcode.read(tmp_path / "update")
    microcode.write_image([source], tmp_path / "ours")
    assert listed_by_iucode_tool("-tr", tmp_path / "ours") == set(source.updates)
    subprocess.check_call([IUCODE_TOOL, f"--write-earlyfw={tmp_path}/theirs", tmp_path / "update"])
    assert set(microcode.read(tmp_path / "theirs")[0].updates) == set(source.updates)


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_text_form_as_people_save_it(tmp_path, intel_update, encoding, newline):
    (tmp_path / "m.dat").write_text(as_dat(intel_update()), encoding, newline=newline)
    assert microcode.read(tmp_path / "m.dat")[0].data == intel_update()


def test_a_bad_word_in_the_text_form_is_placed(tmp_path, intel_update):
    (tmp_path / "m.dat").write_text(as_dat(intel_update()).replace("0x01192018", "0x0119201g"))
    with pytest.raises(InputError, match="line 5 has '0x0119201g'"):
        microcode.read(tmp_path / "m.dat")


def test_every_truncation_is_refused(intel_update):
    for vendor, data in [(ucode.INTEL, intel_update(others=[1])), (ucode.AMD, AMD)]:
        for length in range(1, len(data)):
            with pytest.raises(ucode.Corrupt):
                ucode.updates(vendor, data[:length])


@given(place=st.integers(0, 2047), bit=st.integers(0, 7))
def test_any_flipped_bit_in_an_intel_update_is_refused(intel_update, place, bit):
    data = bytearray(intel_update(others=[0x906A3]))
    data[place] ^= 1 << bit
    with pytest.raises(ucode.Corrupt):
        ucode.updates(ucode.INTEL, bytes(data))


@given(st.sampled_from([b"", b"\1\0\0\0", b"DMA\0", b"070701", b"0x1,"]), st.binary(max_size=200))
def test_junk_is_refused_by_name(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "junk"
    path.write_bytes(start + rest)
    with pytest.raises(InputError, match="junk"):
        microcode.read(path)


def test_a_refusal_leaves_the_files_as_they_were(tmp_path, mitigauge, intel_update):
    good, short = tmp_path / "good", tmp_path / "short"
    good.write_bytes(intel_update())
    short.write_bytes(intel_update()[:-4])
    for source, said in [(short, "cut short"), (good, "is one of the updates")]:
        done = mitigauge("microcode", source, "--output", good)
        assert (done.returncode, done.stdout) == (2, "")
        assert said in done.stderr
        assert good.read_bytes() == intel_update()


@pytest.fixture(scope="module")
def debians_files(tmp_path_factory, unpacked):
    """They are in a component that few machines enable, so apt gets lists of its own."""
    folder = tmp_path_factory.mktemp("apt")
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE)", "Label: Debian"]
    sources = set(subprocess.check_output(query, text=True).splitlines())
    if not sources:
        pytest.skip("apt has no Debian archive")
    (folder / "sources.list").write_text("".join(f"deb {s} non-free-firmware\n" for s in sources))
    (folder / "lists/partial").mkdir(parents=True)
    options = [
        f"-oDir::Etc::sourcelist={folder}/sources.list",
        "-oDir::Etc::sourceparts=-",
        f"-oDir::State::lists={folder}/lists",
        f"-oDir::Cache={folder}",
    ]
    subprocess.run(["apt-get", *options, "update"], check=True)
    return unpacked("intel-microcode", "amd64-microcode", options=options)


@pytest.mark.slow
@needs_iucode_tool
def test_the_vendors_real_files(tmp_path, mitigauge, debians_files):
    intel, amd = (next(debians_files.rglob(name)) for name in ("intel-ucode", "amd-ucode"))
    done = mitigauge("microcode", intel, amd, "--output", tmp_path / "all.img", "--json")
    assert {"6-63-2", "23-49-0"} < {row["cpu"] for row in json.loads(done.stdout)["updates"]}
    ours = {source.vendor: set(source.updates) for source in microcode.read(tmp_path / "all.img")}
    assert ours[ucode.INTEL] == listed_by_iucode_tool(intel)
    assert ours[ucode.INTEL] == listed_by_iucode_tool("-tr", tmp_path / "all.img")


def test_linux_takes_amds_last_match_in_the_first_container_that_has_one():
    def container(*revisions):
        return amd_container(*((0x830F10, 0x8310, revision) for revision in revisions))

    other = amd_container((0xA00F11, 0xA011, 0xA0011D5))
    data = other + container(0x830107B, 0x830107A) + container(0x830107C) + container(0x830107F)
    held = [each for each in ucode.updates(ucode.AMD, data) if each.signature == "23-49-0"]
    assert ucode.choice(held, 0x8301055, 0) == 0x830107A
    # Past the Entrysign cutoff, the first three are no match.
    assert ucode.choice(held, 0x830107D, 0) == 0x830107F
