"""Running an image as Docker would, but without a daemon, cgroups or a seccomp filter.

Its command is process 1 of its own namespaces, with no capabilities. Its network is a loopback.
"""

import shlex
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from benchmarks.fixtures.traffic import wait_for

from tests.support.images import completed

_NAMESPACES = ["--mount", "--pid", "--net", "--ipc", "--uts"]


@dataclass(frozen=True)
class Spec:
    """How to run an image. The defaults are those of `docker run`."""

    image: str
    arguments: list[str] | None = None
    environment: dict[str, str] = field(default_factory=dict)
    user: str | None = None
    hostname: str = "container"
    read_only: bool = False
    folders: dict[str, Path] = field(default_factory=dict)
    """By where they are mounted. One that does not exist starts as a copy of the image's."""
    read_only_folders: dict[str, Path] = field(default_factory=dict)
    tmpfs: dict[str, str] = field(default_factory=dict)
    """Mount options, by where each is mounted."""
    shm_bytes: int = 64 * 2**20
    stack_bytes: int = 8 * 2**20
    local_names: tuple[str, ...] = ()
    """Other services' names, which lead to the container's own loopback."""


@contextmanager
def started(images, spec):
    name = images.buildah("from", "--pull-never", spec.image).stdout.strip()
    try:
        root = Path(images.buildah("mount", name).stdout.strip())
        config = images.inspect(spec.image)["Docker"]["config"]
        with tempfile.TemporaryDirectory(dir=images.folder) as scratch:
            container = Container(spec, config, root, Path(scratch))
            try:
                yield container
            finally:
                print(container.log())  # pytest shows it if the test fails
                container.kill()
    finally:
        images.buildah("rm", name)


class Container:
    def __init__(self, spec, config, root, scratch):
        self._log = scratch / "log"
        self._as_user = _as_user(spec, config, root)
        names = " ".join(("localhost", spec.hostname, *spec.local_names))
        (root / "etc/hosts").write_text(f"127.0.0.1 {names}\n")
        command = [*self._as_user, *config["Entrypoint"], *(spec.arguments or config["Cmd"])]
        steps = [
            ["ip", "link", "set", "lo", "up"],
            ["hostname", spec.hostname],
            *_mounts(spec, config, root, scratch),
            ["exec", "chroot", root, "prlimit", f"--stack={spec.stack_bytes}", *command],
        ]
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        with self._log.open("w") as log:
            self._parent = psutil.Popen(
                ["unshare", *_NAMESPACES, "--fork", "sh", "-ec", script],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_for(lambda: self._parent.poll() is not None or self._parent.children())

    def processes(self):
        """Process 1, and then its descendants."""
        assert self._parent.poll() is None, self.log()
        return self._parent.children(recursive=True)

    def in_network(self, *command):
        """A command line that runs one of this machine's programs in the container's network."""
        return ["nsenter", f"--target={self.processes()[0].pid}", "--net", *command]

    def curl(self, port, path, *flags, check=True):
        """It calls 127.0.0.2, which reaches only a server that listens on every address."""
        command = ["curl", "-sS", "--fail-with-body", "--noproxy", "*", "--max-time", "60", *flags]
        return completed(*self.in_network(*command, f"http://127.0.0.2:{port}{path}"), check=check)

    def wait_until_ready(self, port, path, *flags):
        wait_for(lambda: self.curl(port, path, *flags, check=False).returncode == 0, 300)

    def execute(self, *command, check=True):
        enter = ["nsenter", f"--target={self.processes()[0].pid}", *_NAMESPACES, "--root", "--wd"]
        return completed(*enter, *self._as_user, *command, check=check)

    def log(self):
        return self._log.read_text()

    def wait(self, seconds=300):
        """Returns the exit code."""
        return self._parent.wait(seconds)

    def stop(self, seconds):
        self.processes()[0].send_signal(signal.SIGTERM)
        return self.wait(seconds)

    def kill(self):
        if self._parent.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for first in self._parent.children():
                    first.kill()  # the kernel then kills the rest
        self._parent.wait()


def _as_user(spec, config, root):
    """The start of a command line inside the container. An unknown user gets group 0, and /."""
    user, _, group = (spec.user or config["User"] or "0").partition(":")
    accounts = (line.split(":") for line in (root / "etc/passwd").read_text().splitlines())
    usual_group, home = {each[2]: (each[3], each[5]) for each in accounts}.get(user, ("0", "/"))
    variables = [f"HOME={home}", f"HOSTNAME={spec.hostname}", *config["Env"]]
    variables += [f"{name}={value}" for name, value in spec.environment.items()]
    identity = [f"--reuid={user}", f"--regid={group or usual_group}", "--clear-groups"]
    powers = ["--no-new-privs", "--inh-caps=-all", "--ambient-caps=-all", "--bounding-set=-all"]
    return ["setpriv", *identity, *powers, "env", "-i", *variables]


def _mounts(spec, config, root, scratch):
    def inside(path):
        return root / path.lstrip("/")

    yield ["mount", "--bind", root, root]
    yield ["mount", "-t", "proc", "proc", inside("/proc")]
    yield ["mount", "-t", "sysfs", "-o", "ro", "sysfs", inside("/sys")]
    yield ["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", inside("/dev")]
    for device in ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"):
        yield ["touch", inside(device)]
        yield ["mount", "--bind", device, inside(device)]
    for path, options in ({"/dev/shm": f"size={spec.shm_bytes}"} | spec.tmpfs).items():
        yield ["mount", "--mkdir", "-t", "tmpfs", "-o", f"noexec,{options}", "tmpfs", inside(path)]
    anonymous = {
        path: scratch / Path(path).name for path in config["Volumes"].keys() - spec.tmpfs.keys()
    }
    for path, source in (anonymous | spec.folders | spec.read_only_folders).items():
        if not source.exists():
            yield ["cp", "-aT", inside(path), source]
        mode = "ro" if path in spec.read_only_folders else "rw"
        yield ["mount", "--mkdir", "--bind", "-o", mode, source, inside(path)]
    if spec.read_only:
        yield ["mount", "-o", "remount,bind,ro", root]
