"""Run this folder's app on a SuperLink and three SuperNodes, each a process on this machine."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

PRIVATE = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill(process: subprocess.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def run(out: Path, timeout: float, kill_after: int | None) -> bool:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context((out / "processes.log").open("w"))
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

        def start(name: str, command: str, *more: str, piped: bool = False) -> subprocess.Popen:
            process = subprocess.Popen(
                [*command.split(), *more],
                env={**os.environ, **PRIVATE, "PATH": path, "FLWR_HOME": str(home / name)},
                stdout=subprocess.PIPE if piped else log,
                stderr=subprocess.STDOUT,
                text=True,
            )
            stack.callback(kill, process)
            return process

        port = free_port()
        link = start(
            "link",
            "flower-superlink --insecure --disable-runtime-dependency-installation "
            f"--host 127.0.0.1 --port {port}",
        )
        while link.poll() is None and not listens(port):
            time.sleep(0.2)
        node = f"flower-supernode --insecure --superlink 127.0.0.1:{port} --host 127.0.0.1 --port"
        nodes = [
            start(f"node{i}", f"{node} {free_port()} --node-config partition-id={i}")
            for i in range(3)
        ]

        (home / "user").mkdir()
        connection = f'[superlink.here]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
        (home / "user/config.toml").write_text(f'[superlink]\ndefault = "here"\n{connection}')
        (home / "run.toml").write_text(f"out = '{out}'\ntimeout = {timeout}\n")
        app, config = str(Path(__file__).parent), str(home / "run.toml")
        finished = False  # `flwr run` exits with 0 even if the app fails
        for line in start("user", "flwr run --stream", app, "-c", config, piped=True).stdout or ():
            print(line, end="", flush=True)
            finished |= "The run is" in line
            if f"Round {kill_after}: {{" in line:
                print("Killing node 1.")
                kill(nodes[1])
        return finished


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/deployment"))
    parser.add_argument("--timeout", type=int, default=120, help="seconds to wait for a reply")
    parser.add_argument("--kill-after", type=int, metavar="ROUND", help="kill an honest node")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the processes are stopped
    options.out.mkdir(parents=True, exist_ok=True)
    sys.exit(0 if run(options.out.resolve(), options.timeout, options.kill_after) else 1)
