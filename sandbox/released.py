"""The source of release 0.1.0, out of this repository's history, to upgrade from and to compare with."""

import io
import subprocess
import tarfile
from pathlib import Path

COMMIT = "c51f9d3"


def unpack(directory: Path) -> Path:
    command = ["git", "-C", str(Path(__file__).parents[1]), "archive", COMMIT, "webhook", "manifests/install.yaml"]
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory)
    return directory
