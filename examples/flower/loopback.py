"""A real SuperLink and SuperNodes on 127.0.0.1, which stop when the `with` block ends."""

import json
import os
import signal
import socket
import subprocess
import sysconfig
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

APP = Path(__file__).parent / "app"
HOST = "127.0.0.1"
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
}
# Without it a SuperLink downloads the app's dependencies for each run. A SuperNode does not.
NO_DOWNLOADS = "--disable-runtime-dependency-installation"


class Loopback:
    """Each process has a log and a fresh Flower home in `folder`. It needs Linux or macOS."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._ports: set[int] = set()
        self.port = self._free_port()

    def __enter__(self) -> Self:
        try:
            self._start("superlink", "flower-superlink", *_listening_on(self.port), NO_DOWNLOADS)
            self._wait_for("superlink", self.port)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self._processes)):
            self.kill(name)

    def start_nodes(self, site_files: dict[str, Path]) -> None:
        ports = {name: self._free_port() for name in site_files}
        for name, path in site_files.items():
            options = ["--superlink", f"{HOST}:{self.port}", "--node-config", f"site='{path}'"]
            self._start(name, "flower-supernode", *_listening_on(ports[name]), *options)
        for name, port in ports.items():
            self._wait_for(name, port)

    def submit(self, config: dict[str, object]) -> subprocess.Popen[bytes]:
        """Start the app with this run config. The server's output goes to `log("run")`."""
        overrides = self.folder / "run-config.toml"
        lines = [
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in config.items()
        ]
        overrides.write_text("".join(lines), encoding="utf-8")
        return self._start(
            "run", "flwr", "run", str(APP), "local", "--stream", "-c", str(overrides)
        )

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(encoding="utf-8", errors="replace")

    def kill(self, name: str) -> None:
        """End a process and its group. The SuperLink's executor is outside it, and follows."""
        process = self._processes.pop(name)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def _start(self, name: str, *command: str) -> subprocess.Popen[bytes]:
        if name in self._processes:
            self.kill(name)
        # Flower's default configuration also lists a public SuperLink.
        home = self.folder / "flower" / name
        home.mkdir(parents=True, exist_ok=True)
        (home / "config.toml").write_text(
            f'[superlink]\ndefault = "local"\n\n'
            f'[superlink.local]\naddress = "{HOST}:{self.port}"\ninsecure = true\n'
        )
        environment = os.environ | OFFLINE
        environment |= {
            "FLWR_HOME": str(home),
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
            "NO_PROXY": HOST,
            "no_proxy": HOST,
            "PYTHONUNBUFFERED": "1",
            # By default each message waits up to a second before its process starts.
            "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.25",
        }
        # Each message is a new process, which without a cache would compile every library again.
        if environment.pop("PYTHONDONTWRITEBYTECODE", None):
            environment.setdefault("PYTHONPYCACHEPREFIX", str(self.folder / "bytecode"))
        with (self.folder / f"{name}.log").open("wb") as log:
            self._processes[name] = subprocess.Popen(
                command, stdout=log, stderr=log, env=environment, cwd=home, start_new_session=True
            )
        return self._processes[name]

    def _wait_for(self, name: str, port: int) -> None:
        deadline = time.monotonic() + 300
        while self._processes[name].poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
                return
            time.sleep(0.2)
        raise RuntimeError(f"{name} did not start:\n{self.log(name)}")

    def _free_port(self) -> int:
        while True:
            with socket.create_server((HOST, 0)) as probe:
                port = probe.getsockname()[1]
            if port not in self._ports:
                self._ports.add(port)
                return port


def _listening_on(port: int) -> list[str]:
    return ["--insecure", "--host", HOST, "--port", str(port)]
