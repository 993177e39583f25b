"""This module stores tuning records in a folder: a JSON file for each target and device."""

import fcntl
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tensormill import targets
from tensormill.common.files import private_folder, replacing
from tensormill.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RecordFiles:
    folder: Path

    def _path(self, target: str, device: str) -> Path:
        return (
            self.folder / f"{hashlib.sha256(f'{target} {device}'.encode()).hexdigest()[:16]}.json"
        )

    def _read(self, path: Path) -> dict[str, str]:
        try:
            found = json.loads(path.read_bytes())
            if found["format_version"] <= FORMAT_VERSION:
                return {key: str(choice) for key, choice in found["choices"].items()}
            cause = "are from a later release"
        except FileNotFoundError:
            return {}
        except (ValueError, LookupError, TypeError, AttributeError):
            cause = "are damaged"
        raise InputError(
            f"the tuning records {str(path)!r} {cause}",
            "move the file away, or compile with --no-records",
        )

    def get(self, target: str) -> Mapping[str, str]:
        device = targets.device_for(target) if self.folder.exists() else None
        return self._read(self._path(target, device.name)) if device else {}

    def put(self, target: str, device: str, choices: Mapping[str, str]) -> None:
        private_folder(self.folder)
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            merged = self._read(path := self._path(target, device)) | dict(choices)
            content = {
                "format_version": FORMAT_VERSION,
                "target": target,
                "device": device,
                "choices": merged,
            }
            with replacing(path) as file:
                file.write(json.dumps(content, indent=1, sort_keys=True).encode())
