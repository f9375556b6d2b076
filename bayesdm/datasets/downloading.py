"""Published files, fetched once and checked against their checksums."""

import os
from dataclasses import dataclass
from pathlib import Path

GITHUB = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class RemoteFiles:
    """Files under `url`, by name and SHA-256, which are kept in a folder called `folder`."""

    folder: str
    url: str
    checksums: dict[str, str]

    def fetch(self, name: str) -> Path:
        """The checked file: from the folder that BAYESDM_DATA names, or from the user's cache."""
        import pooch

        if folder := os.environ.get("BAYESDM_DATA"):
            path = self._local_copy(Path(folder).expanduser(), name)
            if pooch.file_hash(str(path)) != self.checksums[name]:
                raise ValueError(f"{path} is not the published file: its checksum differs.")
            return path
        address, cache = self.url + name, pooch.os_cache("bayesdm") / self.folder / name
        try:
            return Path(pooch.retrieve(address, self.checksums[name], cache.name, cache.parent))
        except OSError as error:
            raise OSError(
                f"Could not download {address}. Without a network, put the files in a folder "
                f"{self.folder}, and name the folder above it in BAYESDM_DATA."
            ) from error

    def _local_copy(self, data: Path, name: str) -> Path:
        for path in (data / self.folder / name, data / name):
            if path.is_file():
                return path
        raise FileNotFoundError(
            f"BAYESDM_DATA is set, but {data / self.folder / name} does not exist. Put the file "
            "there, or unset BAYESDM_DATA to download it."
        )
