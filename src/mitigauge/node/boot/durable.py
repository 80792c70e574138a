"""Writes a file that must be whole, and on the disk, when the node reboots a moment later."""

import os


def replace(path: str, text: str) -> None:
    path = os.path.realpath(path)
    partial = path + ".partial"
    mode = os.stat(path).st_mode & 0o755 if os.path.exists(path) else 0o644
    handle = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode)
    with open(handle, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
        file.flush()
        os.fsync(handle)
    os.replace(partial, path)
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
