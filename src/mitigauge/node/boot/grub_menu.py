"""Works out what GRUB boots when nobody touches its menu, by following grub.cfg.

Some things cannot be known from Linux, such as whether a font loads. Both branches of such an
`if` are followed, and a variable on which they disagree becomes UNKNOWN.
"""

import os
import re
from typing import Dict, List, NamedTuple, Optional, Set, Tuple

from mitigauge.node.boot import grub_files
from mitigauge.node.boot.grub_syntax import Choice, Script, Statement, Unsure, parse, pieces

#: Stands for text that only GRUB knows, at the time of the boot.
UNKNOWN = "\0"
#: Begins a path that is one of this Linux system, and not one on a device of GRUB's.
_HERE = "(linux)"
_SET_BY_GRUB = re.compile(r"(grub_|net_|pxe_|feature_|btrfs_|\W).*|root|cmdpath|chosen|lockdown")
#: After any of these, the boot no longer follows from the files that are read here.
_NOT_FOLLOWED = re.compile(
    r"configfile|normal|chainloader|eval|exit|return|shift|setparams|initrdfail|uki|bls_import"
    r"|multiboot2?|xen_\w+|(legacy|syslinux|extract)_\w+"
)
_DEEPEST = 20


class Default(NamedTuple):
    """The boot that GRUB makes. Its paths are GRUB's, and any word may hold UNKNOWN."""

    image: str
    arguments: List[str]
    initrds: List[str]


class _Entry(NamedTuple):
    #: Its title, and its id if it has one.
    names: List[str]
    kind: str  # "menuentry", "submenu" or "bls"
    body: Script
    #: False if it may be missing from the menu, or be at another place in it.
    is_placed: bool


def default_of(config: str, boot: str, with_next_entry: bool) -> Default:
    """Return the default boot of the grub.cfg at `config`, where `boot` is the folder /boot."""
    grub = _Grub(os.path.dirname(config), boot, with_next_entry)
    grub.source(config)
    if "linux" in grub.loaded:
        raise Unsure("it loads a kernel outside its menu")
    path = grub.value("default")
    if UNKNOWN in path:
        raise Unsure("its default entry depends on what GRUB finds as it boots")
    for wanted in re.split(r"(?<!>)>(?!>)", path):
        entry = _chosen(grub.menu, wanted.replace(">>", ">"))
        grub.enter(entry)
        if entry.kind != "submenu":
            break
    image, *arguments = grub.loaded.get("linux") or [UNKNOWN]
    if UNKNOWN in re.sub(r"^\(.*?\)", "", image):
        raise Unsure("its default entry, {!r}, names no certain kernel".format(entry.names[0]))
    return Default(image, arguments, grub.loaded.get("initrd", []))


def _chosen(menu: List[_Entry], wanted: str) -> _Entry:
    """Return the entry that a number, a title or an id selects. GRUB falls back to the first."""
    unsure = Unsure("it is not certain which entry {!r} selects".format(wanted or "0"))
    named = [entry for entry in menu if wanted in entry.names]
    if not wanted or re.fullmatch(r"0|[1-9][0-9]*", wanted):
        index = int(wanted or "0")
        deciding = menu[: index + 1]
    elif wanted[0].isdigit() and not (named and named[0].kind == "bls"):
        # Red Hat's GRUB tries the names first. Others take any leading digits for a number.
        raise unsure
    elif len(named) == 1 and named[0].kind == "bls":
        return named[0]
    elif named:
        index, deciding = menu.index(named[0]), named[:1]
    elif any(UNKNOWN in name for entry in menu for name in entry.names):
        raise unsure
    else:
        index, deciding = 0, menu[:1]
    if not (deciding and all(entry.is_placed for entry in deciding)):
        raise unsure
    return menu[index if index < len(menu) else 0]


class _Grub:
    """The state of GRUB as it runs a script."""

    def __init__(self, folder: str, boot: str, with_next_entry: bool) -> None:
        self.boot, self.with_next_entry = boot, with_next_entry
        self.variables = {
            "prefix": _HERE + folder,
            "config_directory": _HERE + folder,
            "feature_menuentry_id": "y",
        }
        self.exported: Set[str] = set(self.variables)
        self.functions: Dict[str, Script] = {}
        self.menu: List[_Entry] = []
        #: The words of the last `linux` and of the last `initrd`.
        self.loaded: Dict[str, List[str]] = {}
        self.is_certain = True
        self.depth = 0

    def value(self, name: str) -> str:
        return self.variables.get(name, UNKNOWN if _SET_BY_GRUB.fullmatch(name) else "")

    def expand(self, written: List[str]) -> List[str]:
        """Return the words with their variables filled in. Outside quotes, spaces split them."""
        words: List[str] = []
        for word in written:
            is_open = False
            for text, name, is_quoted in pieces(word):
                parts = [text if name is None else self.value(name)]
                if name is not None and not is_quoted:
                    parts = re.split(r"\s+", parts[0])
                for number, part in enumerate(parts):
                    if is_open and not number:
                        words[-1] += part
                    else:
                        is_open = bool(part) or is_quoted
                        if is_open:
                            words.append(part)
        return words

    def enter(self, entry: _Entry) -> None:
        if entry.kind == "submenu":
            # GRUBs differ in which variables a submenu sees, unless they are exported.
            for name in self.variables.keys() - self.exported:
                self.variables[name] = UNKNOWN
            self.menu = []
        self.run(entry.body)

    def source(self, path: str) -> None:
        self.run(parse(grub_files.read(path)))

    def run(self, script: Script) -> Optional[bool]:
        """Follow a script, and return whether its last command succeeds, if that is known."""
        self.depth += 1
        if self.depth > _DEEPEST:
            raise Unsure("it calls itself")
        result = None
        for step in script:
            result = self._choose(step) if isinstance(step, Choice) else self._do(step)
        self.depth -= 1
        return result

    def _choose(self, choice: Choice) -> Optional[bool]:
        holds = self.run(choice.condition)
        if holds is not None:
            return self.run(choice.then if holds else choice.otherwise)
        was_certain, self.is_certain = self.is_certain, False
        before = dict(self.variables), dict(self.loaded)
        self.run(choice.then)
        variables, loaded = self.variables, self.loaded
        self.variables, self.loaded = before
        self.run(choice.otherwise)
        for name in {*variables, *self.variables}:
            if variables.get(name) != self.variables.get(name):
                self.variables[name] = UNKNOWN
        for name in {*loaded, *self.loaded}:
            if loaded.get(name) != self.loaded.get(name):
                self.loaded[name] = [UNKNOWN]
        self.is_certain = was_certain
        return None

    def _do(self, command: Statement) -> Optional[bool]:
        name, *words = self.expand(command.words) or [""]
        if re.match(r"\w+=", name):
            name, words = "set", [name]
        if _NOT_FOLLOWED.fullmatch(name) or UNKNOWN in name:
            raise Unsure("it uses the command {}".format(command.words[0]))
        if name in ("[", "test"):
            return _test(words[:-1] if name == "[" else words)
        if name in ("menuentry", "submenu") and words:
            ids = [after for word, after in zip(words, words[1:]) if word == "--id"]
            ids += [word[len("--id=") :] for word in words if word.startswith("--id=")]
            self.menu.append(_Entry([words[0], *ids], name, command.body, self.is_certain))
        elif name == "blscfg":
            self._add_bls_entries(words)
        elif re.fullmatch(r"(linux|initrd)(16|efi)?", name):
            self.loaded[re.sub(r"(16|efi)$", "", name)] = words
        elif name in ("source", ".") and words:
            self.source(_path_here(words[0]))
        elif name == "load_env":
            self._load_environment(words)
        elif name == "function" and words:
            self.functions[words[0]] = command.body
        elif name in self.functions:
            self._call(self.functions[name], words)
        else:
            self._assign(name, words)
        return None

    def _call(self, body: Script, words: List[str]) -> None:
        outer = {name: text for name, text in self.variables.items() if name.isdigit()}
        given = {str(number): text for number, text in enumerate([*words, *[""] * 9], 1)}
        self.variables.update(given)
        self.run(body)
        self.variables.update(dict.fromkeys(given, ""), **outer)

    def _assign(self, command: str, words: List[str]) -> None:
        """Make the changes to variables that a command makes. Most commands make none."""
        if command == "set" and words:
            name, _, text = words[0].partition("=")
            self.variables[name] = text
        elif command == "unset":
            self.variables.update(dict.fromkeys(words, ""))
        elif command == "export":
            self.exported.update(words)
        elif command in ("read", "increment", "decrement", "getenv"):
            self.variables.update(dict.fromkeys(words, UNKNOWN))
        elif command == "hwmatch":
            self.variables["match"] = UNKNOWN
        elif command.startswith("search.") or any(re.match("--set|-s$|-v$", w) for w in words):
            # The variable's name is one of the words, as in --set=root or --set 1:name.
            for word in ["root", *words]:
                self.variables[re.split("[=:]", word)[-1]] = UNKNOWN

    def _load_environment(self, words: List[str]) -> None:
        path, names = self.value("prefix") + "/grubenv", []
        while words:
            word = words.pop(0)
            if word in ("-f", "--file") and words:
                path = words.pop(0)
            elif word.startswith("--file="):
                path = word[len("--file=") :]
            elif not word.startswith("-"):
                names.append(word)
        for name, text in grub_files.variables(_path_here(path)).items():
            if (name in names or not names) and (name != "next_entry" or self.with_next_entry):
                self.variables[name] = text

    def _add_bls_entries(self, words: List[str]) -> None:
        """Add Red Hat's entries from /boot/loader/entries, newest first, as blscfg.c does."""
        folder = os.path.join(self.boot, "loader/entries")
        if words or self.value("blsdir") or not os.path.isdir(folder):
            raise Unsure("its entries are not in " + folder)
        files: Dict[str, Dict[str, List[str]]] = {}
        for name in os.listdir(folder):
            if name.endswith(".conf") and not name.startswith("."):
                keys = _bls_keys(os.path.join(folder, name))
                if "linux" in keys:
                    files[name[: -len(".conf")]] = keys
        ids = sorted(files, key=lambda name: list(map(_age, name.rsplit("-", 2))), reverse=True)
        # Some releases sort by the file's name, and others by what is in it.
        ages = [_age(files[name].get("version", [name])[0]) for name in ids]
        is_ordered = ages == sorted(ages, reverse=True) and not re.search("[~^]", "".join(ids))
        is_ordered = is_ordered and not any("sort-key" in keys for keys in files.values())
        for name in ids:
            title = files[name].get("title", files[name]["linux"])[0]
            body = self._bls_script(files[name])
            self.menu.append(_Entry([title, name], "bls", body, self.is_certain and is_ordered))

    def _bls_script(self, keys: Dict[str, List[str]]) -> Script:
        options = keys.get("options", ["$default_kernelopts"])
        # Releases differ in what they make of several lines, of ${name} and of an escaped $.
        is_plain = len(options) == 1 and not re.search(r"\$\{|\\\$", options[0])
        text = options[0] if is_plain else UNKNOWN
        text = re.sub(r"\$(\w+)", lambda found: self.value(found.group(1)) + " ", text)
        image, initrds = keys["linux"][0], keys.get("initrd", [])
        early = [os.path.dirname(image) + "/" + n for n in self.value("early_initrd").split()]
        return parse("linux {} {}\ninitrd {}\n".format(image, text, " ".join(early + initrds)))


def _bls_keys(path: str) -> Dict[str, List[str]]:
    keys: Dict[str, List[str]] = {}
    for key, text in re.findall(r"(?m)^[ \t]*([\w-]+)[ \t]+(.+)", grub_files.read(path)):
        keys.setdefault(key, []).append(text)
    return keys


def _age(version: str) -> List[Tuple[int, str]]:
    """Return a key that sorts versions as rpm does, the oldest first."""
    runs = re.findall("[0-9]+|[A-Za-z]+", version)
    return [(int(run), "") if run.isdigit() else (-1, run) for run in runs]


def _path_here(path: str) -> str:
    if UNKNOWN in path or not path.startswith(_HERE):
        raise Unsure("it reads a file outside its own folder")
    return path[len(_HERE) :]


def _test(words: List[str]) -> Optional[bool]:
    """Return the result of GRUB's command `test`, or None if it is not known."""
    if "-o" in words and "-a" in words:
        return None
    for joint, decisive in (("-o", True), ("-a", False)):
        if joint in words:
            at = words.index(joint)
            sides = _test(words[:at]), _test(words[at + 1 :])
            if decisive in sides:
                return decisive
            return None if None in sides else not decisive
    if UNKNOWN in "".join(words):
        return None
    if len(words) < 2:
        return None if words in (["-n"], ["-z"]) else any(words)
    if len(words) == 3 and words[1] in ("=", "==", "!="):
        return (words[0] == words[2]) == (words[1] != "!=")
    if words[0] == "!":
        holds = _test(words[1:])
        return None if holds is None else not holds
    if len(words) == 2 and words[0] in ("-n", "-z"):
        return bool(words[1]) == (words[0] == "-n")
    if len(words) == 2 and words[0] in ("-e", "-f", "-s") and words[1].startswith(_HERE):
        path = _path_here(words[1])
        return grub_files.exists(path) and (words[0] != "-s" or os.path.getsize(path) > 0)
    return None
