"""`python -m manifests.render` writes install.yaml from the chart."""

import subprocess
from pathlib import Path

from sandbox.programs import program

CHART = Path(__file__).with_name("chart")
INSTALL = Path(__file__).with_name("install.yaml")
_HEADER = "# Rendered from manifests/chart by `python -m manifests.render`. Edit the chart, not this file.\n"


def render(*options: str) -> str:
    """Run `helm template` with these further options."""
    command = [str(program("helm")), "template", "--no-hooks", "toporoute", str(CHART), "--namespace=toporoute-system"]
    done = subprocess.run([*command, "--kube-version=1.34.0", *options], capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr)
    return done.stdout


def install_yaml() -> str:
    # Helm's versions differ in the blank lines that they leave between documents.
    documents = render("--set=createNamespace=true").removeprefix("---\n").split("\n---\n")
    return _HEADER + "".join(f"---\n{document.strip()}\n" for document in documents)


if __name__ == "__main__":
    INSTALL.write_text(install_yaml())
