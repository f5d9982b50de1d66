"""The text of `topology.conf` and `topology.yaml`.

A Layout's names hold only letters, digits, `-` and `_`, so neither format needs escapes.
"""

import re

from webhook.tools.slurm.layout import Layout

# The first with topology.yaml, and the first that survives a block with a missing node.
FIRST_WITH_YAML = (25, 5)
TREE, BLOCKS = "fabric", "nvlink"

_VERSION = re.compile(r"(?:slurm[a-z-]*\s+|v)?([0-9]{2})\.([0-9]{1,2})(?:[.-]\S+)?", re.IGNORECASE)
# Some releases die on a YAML file whose size is a multiple of this.
_FATAL_MULTIPLE = 4096


def read_version(text: str) -> tuple[int, int] | None:
    """The year and month of `25.05`, `25.05.3` or `slurm 25.05.3`."""
    match = _VERSION.fullmatch(text.strip())
    return (int(match[1]), int(match[2])) if match and 1 <= int(match[2]) <= 12 else None


def topology_conf(layout: Layout) -> str:
    lines = ["# topology.conf, from `toporoute slurm`. It needs TopologyPlugin=topology/tree in slurm.conf."]
    for switch in layout.switches:
        members = f"Switches={switch.children}" if switch.children else f"Nodes={switch.nodes}"
        lines.append(f"SwitchName={switch.name} {members}")
    return "\n".join(lines) + "\n"


def topology_yaml(layout: Layout) -> str:
    # The default serves every partition that names none, so it must hold every node.
    default = TREE if layout.outside_blocks or not layout.blocks else BLOCKS

    def heading(name: str) -> list[str]:
        return [f"- topology: {name}", f"  cluster_default: {'true' if name == default else 'false'}"]

    lines = ["# topology.yaml, from `toporoute slurm`.", *heading(TREE), "  tree:", "    switches:"]
    for switch in layout.switches:
        members = f'children: "{switch.children}"' if switch.children else f'nodes: "{switch.nodes}"'
        lines.append(f"      - {{switch: {switch.name}, {members}}}")
    if layout.blocks:
        lines += [*heading(BLOCKS), "  block:", f"    block_sizes: {layout.block_sizes}", "    blocks:"]
        lines += [f'      - {{block: {block.name}, nodes: "{block.nodes}"}}' for block in layout.blocks]
    text = "\n".join(lines) + "\n"
    return text if len(text) % _FATAL_MULTIPLE else text + "\n"
