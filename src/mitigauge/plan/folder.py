"""A campaign's folder, as the driver writes it."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mitigauge.errors import InputError
from mitigauge.node.files import write_json
from mitigauge.plan.plan import FORMAT, Plan
from mitigauge.settings.site import Site, site_path
from mitigauge.store.documents import MAX_FILE_BYTES

Json = dict[str, Any]
#: Room for one more step's records and for restoring: a base, a part for each node, a cap.
_ROOM, _ROOM_A_NODE, _MOST_ROOM = 1 << 20, 1 << 15, 1 << 24


def default_output(site: Site) -> Path:
    return Path("reports", f"{datetime.now():%Y-%m-%d-%H%M%S}-{Path(site.name).name or 'local'}")


def holds_campaign(path: Path) -> bool:
    return (path / "campaign.json").exists()


def read_plan(path: Path) -> Plan:
    file = path / "campaign.json"
    if not file.exists():
        raise InputError(f"{path} holds no campaign.json. Give the folder that a run wrote.")
    try:
        values = json.loads(_bounded(file))
        if values["format"] > FORMAT:
            raise InputError(
                f"{file} has format {values['format']}, and this mitigauge reads format {FORMAT}. "
                "Upgrade mitigauge."
            )
        return Plan.model_validate(values)
    except (ValueError, KeyError, TypeError) as error:
        why = error.errors()[0]["loc"][:1] if isinstance(error, ValidationError) else error.args[:1]
        raise InputError(
            f"{file} is damaged ({', '.join(map(str, why))}). Put a copy back; or start a new "
            "campaign, and give both folders to mitigauge compare."
        ) from None


@contextlib.contextmanager
def explaining_no_room(folder: Path) -> Iterator[None]:
    """A failed write does not say which file it was for."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        raise InputError(
            f"{error.filename or folder} cannot be written: {error.strerror}. Any records made so "
            "far are kept. Make room and carry on with --resume, or give another --output."
        ) from None


class Folder:
    def __init__(self, path: Path, site: Site, plan: Plan):
        self.path, self.site, self.plan = path.absolute(), site, plan
        shared = site.paths.work
        #: What the nodes read and write. Where it is outside the campaign, records pass through it.
        self.work = Path(shared, plan.id) if shared else self.path / "work"
        self.inbox = (self.work if shared else self.path) / "records"
        if {"$", "`", "\n"}.intersection(str(self.work)):
            raise InputError(
                f"ReFrame would expand the $ or ` in {self.work}. Choose another folder."
            )
        self._read: dict[str, Json] = {}
        self._normal: dict[Path, tuple[tuple[int, int], Json]] = {}
        self._turn = threading.Lock()

    def create(self) -> None:
        for folder in (self.path / "records", self.inbox, self.work):
            folder.mkdir(parents=True, exist_ok=True)
        if self.plan.site_file and not (self.path / "site.toml").exists():
            shutil.copyfile(site_path(self.plan.site_file), self.path / "site.toml")
        self.save(self.plan)

    def save(self, plan: Plan) -> None:
        self.plan = plan
        write_json(str(self.path / "campaign.json"), plan.model_dump())

    def require_space(self) -> None:
        """By writing, since free blocks say nothing of a quota."""
        size = min(_MOST_ROOM, _ROOM + _ROOM_A_NODE * len(self.plan.nodes))
        for folder in dict.fromkeys([self.path / "records", self.inbox]):
            with explaining_no_room(folder), tempfile.TemporaryFile(dir=folder) as file:
                file.write(os.urandom(size))

    def records(self) -> list[Json]:
        """Outlines of those of this campaign that can be read; the report names any others."""
        home = self.path / "records"
        with self._turn:
            for path in self.inbox.glob("*.json") if self.inbox != home else ():
                # The driver and its ReFrame both collect, and either may come first.
                with contextlib.suppress(FileNotFoundError):
                    _move(path, home)
            for name in sorted(set(os.listdir(home) if home.exists() else ()) - self._read.keys()):
                if name.endswith(".json") and (home / name).is_file():
                    self._read[name] = _outline(_parsed(_bounded(home / name)))
            return [r for r in self._read.values() if r.get("campaign") == self.plan.id]

    def log(self, event: str, text: str, **details: Any) -> None:
        time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        line = json.dumps({"time": time, "event": event, "text": text, **details}) + "\n"
        with (self.path / "journal.jsonl").open("a+b") as journal:
            # A full disk may have cut the last line short.
            journal.seek(max(0, journal.tell() - 1))
            journal.write(b"\n" * (journal.read(1) not in b"\n") + line.encode())

    def events(self, event: str) -> list[Json]:
        path = self.path / "journal.jsonl"
        lines = _bounded(path).splitlines() if path.exists() else []
        return [entry for entry in map(_parsed, lines) if entry.get("event") == event]

    def references(self, label: str = "") -> dict[str, Json]:
        """Each node's state in its normal boot. Each side of a flash has its own."""
        path = self._references(label)
        if not path.exists():
            return {}
        version = (path.stat().st_ino, path.stat().st_mtime_ns)
        if path not in self._normal or self._normal[path][0] != version:
            if not (states := _parsed(_bounded(path))):
                raise InputError(
                    f"{path} is damaged. Put a copy back; or reboot the nodes as usual, and "
                    "remove it to have them read again."
                )
            self._normal[path] = (version, states)
        return dict(self._normal[path][1])

    def save_references(self, label: str, states: dict[str, Json]) -> None:
        write_json(str(self._references(label)), states)

    def _references(self, label: str) -> Path:
        return self.path / ("normal-after.json" if label == "after" else "normal.json")


def _move(path: Path, folder: Path) -> None:
    """Between file systems, and whole or not at all."""
    data = _bounded(path)
    if record := _parsed(data):
        write_json(str(folder / path.name), record)
    else:
        (folder / path.name).write_bytes(data)
    path.unlink()


def _outline(record: Json) -> Json:
    """What a driver needs. The states and runs of 10,000 nodes would fill its memory."""
    keys = ("id", "campaign", "kernel", "configuration", "round", "group", "check", "status")
    try:
        return {key: record[key] for key in (*keys, "reason")} | {
            "nodes": {
                name: {"faults": seen["faults"], "before": {"boot_id": seen["before"]["boot_id"]}}
                for name, seen in record["nodes"].items()
            },
            "measurements": [
                {key: each[key] for key in ("benchmark", "nodes", "status")}
                for each in record["measurements"]
            ],
        }
    except (KeyError, TypeError, AttributeError):
        return {}


def _bounded(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB. Move it away."
        )
    return path.read_bytes()


def _parsed(data: bytes) -> Json:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
