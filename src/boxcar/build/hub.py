"""Listing and downloading a Hugging Face repository's files, from its cache if the hub is down."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors

from boxcar.core.errors import ModelError, one_line
from boxcar.core.telemetry import disable_telemetry

log = logging.getLogger(__name__)

_HUB_SECONDS = 10


@dataclass(frozen=True)
class HubRepository:
    """A model's repository on the hub."""

    name: str
    files: dict[str, int]
    """Each file's size in bytes, or 0 if that is not known."""
    is_offline: bool = False
    """Whether the hub is down, so that `files` has only those in the cache."""

    @classmethod
    def named(cls, name: str) -> HubRepository:
        disable_telemetry()  # every use of the hub starts here
        with _hub_failures(name):
            try:
                info = huggingface_hub.model_info(name, timeout=_HUB_SECONDS, files_metadata=True)
            except hub_errors.RepositoryNotFoundError:
                raise
            except Exception as error:  # noqa: BLE001  # the hub's errors vary by version
                try:
                    cached = Path(huggingface_hub.snapshot_download(name, local_files_only=True))
                except hub_errors.LocalEntryNotFoundError:
                    raise error from None
                log.info("The hub does not answer, so %s comes from the cache.", name)
                files = (path.relative_to(cached) for path in cached.rglob("*") if path.is_file())
                return cls(name, dict.fromkeys(map(str, files), 0), is_offline=True)
        return cls(name, {each.rfilename: each.size or 0 for each in info.siblings or ()})

    def files_in(self, folder: str) -> dict[str, int]:
        """The files at any depth under a folder, by their paths from it. The root is ""."""
        start = f"{folder}/" if folder else ""
        return {
            name.removeprefix(start): size
            for name, size in self.files.items()
            if name.startswith(start)
        }

    def download(self, *parts: str) -> Path:
        """The file at this path of the repository, in the hub's cache."""
        file = Path(*parts).as_posix()
        with _hub_failures(self.name):
            return Path(
                huggingface_hub.hf_hub_download(self.name, file, local_files_only=self.is_offline)
            )


@contextmanager
def _hub_failures(repo: str) -> Iterator[None]:
    try:
        yield
    except hub_errors.GatedRepoError as error:
        raise ModelError(
            f"{repo} is gated. Accept its terms on its page of the hub, and set HF_TOKEN."
        ) from error
    except hub_errors.RepositoryNotFoundError as error:
        raise ModelError(
            f"The hub has no model {repo}, or it is private. Check the name, or set HF_TOKEN."
        ) from error
    except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
        is_offline = isinstance(error, hub_errors.LocalEntryNotFoundError)
        missing = isinstance(error, hub_errors.EntryNotFoundError) and not is_offline
        fix = "Check the file's name." if missing else "Check the network, or pass a local file."
        raise ModelError(f"Cannot download from {repo}: {one_line(error)} {fix}") from error
