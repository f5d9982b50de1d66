"""Names of the form `<cluster>-<nodeset>-<suffix>[.domain]`.

Both the cluster and the nodeset may hold hyphens, so a name can be read only by one who knows them.
"""

import re
from collections.abc import Container

from msgspec import Struct

is_cluster_name = re.compile(r"[a-z][a-z0-9-]{0,19}").fullmatch
is_nodeset_name = re.compile(r"[A-Za-z0-9]+(-[A-Za-z0-9]+)*").fullmatch
_NAME = re.compile(r"(.+)-([A-Za-z0-9]+|\[[0-9]+(-[0-9]+)?(,[0-9]+(-[0-9]+)?)*\])")


class NodeName(Struct, frozen=True):
    nodeset: str
    suffix: str  # An index, a token or a bracketed range, as it was written.

    @property
    def index(self) -> int | None:
        return int(self.suffix) if self.suffix.isdigit() else None


def short_name(name: str) -> str:
    return name.partition(".")[0]


def parse(name: str, cluster: str, nodesets: Container[str]) -> NodeName | None:
    """None if the name belongs to none of this cluster's nodesets."""
    match = _NAME.fullmatch(short_name(name))
    if match is None or not match[1].startswith(f"{cluster}-"):
        return None
    nodeset = match[1].removeprefix(f"{cluster}-")
    return NodeName(nodeset, match[2]) if nodeset in nodesets else None
