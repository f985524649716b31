"""Measures the longest wait of a redis-py client during planned work on a group under Sentinel.

Usage: planned_work.py BLOOMGATE REDIS_SENTINEL
"""

import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import redis
from redis.sentinel import Sentinel

TURNS = 3


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def ask(port: int, *words: object) -> Any:
    with redis.Redis(port=port, decode_responses=True) as client:
        return client.execute_command(*words)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if condition():
                return
        except redis.RedisError:
            pass
        time.sleep(0.05)
    raise TimeoutError


class Group:
    """Servers and three Sentinels, which all end with the stack."""

    def __init__(self, stack: ExitStack, size: int) -> None:
        self.stack = stack
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.ports = [free_port() for _ in range(size)]
        self.sentinels = [free_port() for _ in range(3)]
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        for port in self.ports:
            follow = f"replicaof 127.0.0.1 {self.ports[0]}" if port != self.ports[0] else ""
            self.configure(port, follow)
            self.run(port)
        self.wait_until_whole()
        for port in self.sentinels:
            watch = f"sentinel monitor filters 127.0.0.1 {self.ports[0]} 2"
            self.configure(port, f"{watch}\nsentinel down-after-milliseconds filters 5000")
            self.run(port)
        wait_until(lambda: all(self.knows_group(port) for port in self.sentinels))

    def configure(self, port: int, lines: str) -> None:
        (self.home / str(port)).mkdir()
        settings = f"bind 127.0.0.1\nport {port}\ndir {self.home / str(port)}\n{lines}\n"
        (self.home / f"{port}.conf").write_text(settings)

    def run(self, port: int) -> None:
        program = sys.argv[1] if port in self.ports else sys.argv[2]
        command = [program, str(self.home / f"{port}.conf")]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        self.processes[port] = process

    def knows_group(self, sentinel: int) -> bool:
        known = ask(sentinel, "INFO", "sentinel")["master0"]
        return bool(known["slaves"] == len(self.ports) - 1 and known["sentinels"] == 3)

    def wait_until_whole(self, old_primary: int = 0) -> None:
        def is_whole() -> bool:
            ports = [port for port in self.ports if port != old_primary]
            counts = [ask(port, "INFO", "replication")["replicas_in_sync"] for port in ports]
            return len(self.ports) - 1 in counts

        wait_until(is_whole)


def restart_replica(group: Group) -> None:
    group.processes[group.ports[1]].terminate()
    group.processes[group.ports[1]].wait()
    time.sleep(0.5)
    group.run(group.ports[1])
    group.wait_until_whole()


def sentinel_failover(group: Group) -> None:
    wait_until(lambda: bool(ask(group.sentinels[0], "SENTINEL", "FAILOVER", "filters")))
    group.wait_until_whole(old_primary=group.ports[0])
    time.sleep(3)


def longest_wait(size: int, work: Callable[[Group], None]) -> float:
    """The longest time between two acknowledged adds, all of which must be there afterwards."""
    with ExitStack() as stack:
        group = Group(stack, size)
        addresses = [("127.0.0.1", port) for port in group.sentinels]
        client: Any = Sentinel(addresses).master_for("filters")
        client.execute_command("BF.RESERVE", "seen", 1e-9, 1_000_000)
        worker = threading.Thread(target=work, args=[group])
        worker.start()
        times = [time.monotonic()]
        while worker.is_alive():
            try:
                client.execute_command("BF.ADD", "seen", len(times))
                times.append(time.monotonic())
            except redis.RedisError:
                time.sleep(0.01)
        assert all(client.execute_command("BF.MEXISTS", "seen", *range(1, len(times))))
        return max(
            later - earlier
            for earlier, later in zip(times, [*times[1:], time.monotonic()], strict=True)
        )


def main() -> None:
    print("| Work | Servers | Longest wait of each turn |\n|---|--:|--:|")
    for name, work in [
        ("A replica restarts", restart_replica),
        ("`SENTINEL FAILOVER`", sentinel_failover),
    ]:
        for size in (2, 3):
            waits = ", ".join(f"{longest_wait(size, work) * 1000:.0f}" for _ in range(TURNS))
            print(f"| {name} | {size} | {waits} ms |", flush=True)


if __name__ == "__main__":
    main()
