"""Lets the leader of a pair call its workload's Server on the other node, between runs."""

import hmac
import json
import socket
from typing import Any, Callable, Dict

from mitigauge.node.job.workload import Peer, Skipped, WorkFailed
from mitigauge.node.schema import TypedDict, Values

_CONNECT_SECONDS = 120


class Address(TypedDict):
    """Says where the second node of a pair listens, and which token a caller must give."""

    node: str
    host: str
    port: int
    token: str


class RemotePeer(Peer):
    is_loopback = False

    def __init__(self, node: str, host: str, port: int, token: str):
        self.node = node
        try:
            self._socket = socket.create_connection((host, port), _CONNECT_SECONDS)
        except OSError as error:
            raise WorkFailed(
                f"Cannot reach {node} ({host}, port {port}): {error}. "
                "Nodes must accept TCP connections from each other on high ports."
            ) from error
        self._socket.settimeout(None)
        self.address = self._socket.getpeername()[0]
        self._line = self._socket.makefile("rw")
        _send(self._line, token)

    def call(self, method: str, **arguments: Any) -> Any:
        _send(self._line, {"method": method, "arguments": arguments})
        answer = json.loads(self._line.readline() or "null")
        if answer is None:
            raise WorkFailed(f"{self.node} closed the connection in mid-run.")
        if "skipped" in answer:
            raise Skipped(answer["skipped"])
        if "failed" in answer:
            raise WorkFailed(answer["failed"])
        return answer["value"]

    def close(self) -> None:
        self._line.close()
        self._socket.close()


def listen() -> socket.socket:
    listener = socket.socket()
    listener.bind(("", 0))
    listener.listen(8)
    listener.settimeout(_CONNECT_SECONDS)
    return listener


def serve(listener: socket.socket, token: str, server: Callable[[], Any]) -> None:
    """Answer the one caller that knows the token, until it hangs up."""
    while True:
        connection, _ = listener.accept()
        with connection, connection.makefile("rw", errors="replace") as line:
            connection.settimeout(_CONNECT_SECONDS)
            greeting = line.readline(200).strip().encode()
            if hmac.compare_digest(greeting, json.dumps(token).encode()):
                connection.settimeout(None)
                for request in iter(line.readline, ""):
                    _send(line, _answer(server, **json.loads(request)))
                return


def _answer(server: Callable[[], Any], method: str, arguments: Values) -> Dict[str, object]:
    try:
        return {"value": getattr(server(), method)(**arguments)}
    except Skipped as reason:
        return {"skipped": str(reason)}
    except Exception as error:  # The leader must hear of any fault, or it would wait for ever.
        return {"failed": str(error) if isinstance(error, WorkFailed) else repr(error)}


def _send(line: Any, value: Any) -> None:
    line.write(json.dumps(value) + "\n")
    line.flush()
