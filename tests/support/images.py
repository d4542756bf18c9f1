"""Building images with buildah, which needs neither a daemon nor a registry.

The base image is a stand-in: Debian 12 from debootstrap, with conda-forge's Python in /usr/local.
"""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from boxcar.core.cache import locked

from tests.support.project import ROOT

PROGRAMS = ("buildah", "debootstrap", "micromamba", "unshare", "nsenter", "ip", "curl")
_PIP_SETTINGS = {"index-url", "extra-index-url", "find-links", "trusted-host", "proxy", "cert"}
_PIP_SETTINGS |= {"client-cert", "timeout", "default-timeout"}


def completed(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not (check and done.returncode), f"{command}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done


def stand_in_root():
    """The base image's files. They are kept for the next run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boxcar-ci"
    root, partial = cache / "bookworm-python3.12", cache / "bookworm-python3.12.partial"
    cache.mkdir(parents=True, exist_ok=True)
    with locked(cache):
        if not root.exists():
            shutil.rmtree(partial, ignore_errors=True)
            # In a mount namespace of its own, it cannot leave /proc mounted in the folder.
            bootstrap = ["unshare", "--mount", "debootstrap", "--variant=minbase"]
            completed(*bootstrap, "bookworm", partial, *_debian_mirror())
            shutil.rmtree(partial / "usr/local")
            where = ["--prefix", partial / "usr/local", "--relocate-prefix=/usr/local"]
            what = ["--always-copy", "--channel=conda-forge", "python=3.12", "pip"]
            completed("micromamba", "create", "--yes", *where, *what)
            # The real base has no downloads, manuals or compiled modules either.
            unwanted = ["var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"]
            for pattern in (*unwanted, "usr/share/man", "usr/local/lib/**/__pycache__"):
                for folder in list(partial.glob(pattern)):
                    shutil.rmtree(folder, ignore_errors=True)
            partial.rename(root)
    return root


def _debian_mirror():
    """The one that this machine's apt uses, if it has one for Debian 12."""
    if not shutil.which("apt-get"):
        return []
    wanted = ["--format=$(REPO_URI)", "Origin: Debian", "Codename: bookworm"]
    return completed("apt-get", "indextargets", *wanted).stdout.split()[:1]


def _pip_mounts(folder):
    """Flags that lend a build this machine's pip settings, and the files that they name."""
    listed = completed(sys.executable, "-m", "pip", "config", "list").stdout
    found = re.findall(r"^(global|install|:env:)\.([\w-]+)=(.+)", listed, re.M)
    found.sort(key=lambda setting: setting[0] == ":env:")  # a variable wins over a file
    settings = {key: ast.literal_eval(text).split() for _, key, text in found}
    lines, flags = ["[global]"], [f"--volume={folder}/pip.conf:/etc/pip.conf:ro"]
    for key in sorted(settings.keys() & _PIP_SETTINGS):
        lines.append(f"{key} = {' '.join(settings[key])}")
        paths = (Path(value.removeprefix("file://")) for value in settings[key])
        for path in (path for path in paths if path.is_absolute() and path.exists()):
            # A local index links to files beside its own folder.
            shared = path.parent if key.endswith("index-url") else path
            flags.append(f"--volume={shared}:{shared}:ro")
    (folder / "pip.conf").write_text("\n".join(lines))
    return list(dict.fromkeys(flags))


class Images:
    """buildah, with its images in one folder, apart from the machine's own."""

    def __init__(self, folder):
        self.folder = folder
        self._pip = _pip_mounts(folder)

    def buildah(self, *arguments, **options):
        store = [f"--root={self.folder}/root", f"--runroot={self.folder}/run"]
        return completed("buildah", *store, "--storage-driver=overlay", *arguments, **options)

    def add_base(self, name):
        container = self.buildah("from", "scratch").stdout.strip()
        completed("cp", "-aT", stand_in_root(), self.buildah("mount", container).stdout.strip())
        path = "/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
        self.buildah("config", f"--env=PATH={path}", "--env=LANG=C.UTF-8", container)
        self.buildah("commit", "--rm", "--format=docker", container, name)

    def build(self, name, dockerfile, *flags, check=True):
        """Builds a Dockerfile, with its folder as the context."""
        how = ["--isolation=chroot", "--layers", "--format=docker", "--pull-never", *self._pip]
        what = [f"--tag={name}", f"--file={dockerfile}", dockerfile.parent]
        return self.buildah("build", *how, *flags, *what, check=check)

    def inspect(self, name):
        return json.loads(self.buildah("inspect", "--type=image", name).stdout)

    def layer_sizes(self, name):
        """Each layer's bytes, uncompressed, by its digest."""
        layers = json.loads(self.inspect(name)["Manifest"])["layers"]
        return {layer["digest"]: layer["size"] for layer in layers}


def base_of(dockerfile):
    """The image that a Dockerfile starts from, with its arguments' defaults."""
    text = dockerfile.read_text()
    defaults = dict(re.findall(r"^ARG (\w+)=(.+)", text, re.M))
    name = re.search(r"^FROM (\S+)", text, re.M)[1]
    return re.sub(r"\$\{(\w+)\}", lambda match: defaults[match[1]], name)


def copy_context(target):
    """Copies what .dockerignore lets through."""
    target.mkdir(exist_ok=True)
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (target / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, target / name)
    return target
