"""Hostlists and the tree file, read by Slurm 22.05. It knows neither blocks nor YAML."""

import getpass
import os
import random
import re
import socket
import subprocess

import pytest

from sandbox.nodes import cpu_pool, gpu_pool
from sandbox.programs import program
from webhook.core.inventory.nodes import read_node
from webhook.tools.slurm.files import topology_conf
from webhook.tools.slurm.hostlist import MAX_RANGE, compress
from webhook.tools.slurm.layout import arrange

NODES = [
    *gpu_pool("ml-a", 40, block="east"),
    *gpu_pool("ml-b", 33 * 2, block="west", subblock_size=2),
    *cpu_pool("ml-cpu", 3),
]
NAMES = [node["metadata"]["name"] for node in NODES]


@pytest.fixture
def slurm(tmp_path):
    """Runs a Slurm program. The controller's port is taken, so it loads its files and exits without ever listening."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": taken.getsockname()[1],
            "SlurmUser": getpass.getuser(),
            "AuthType": "auth/none",
            "CredType": "cred/none",
            "StateSaveLocation": tmp_path,
            "SlurmctldPidFile": tmp_path / "pid",
            "PluginDir": program("slurmctld").parents[1] / "lib" / "slurm",
            "PrEpPlugins": '""',  # The default one does not load in this build.
            "TopologyPlugin": "topology/tree",
        }
        lines = [f"{key}={value}" for key, value in settings.items()]
        lines += [f"NodeName={name} NodeAddr=127.0.0.1 State=CLOUD" for name in NAMES]
        (tmp_path / "slurm.conf").write_text("\n".join([*lines, "PartitionName=all Nodes=ALL\n"]))
        env = {**os.environ, "SLURM_CONF": str(tmp_path / "slurm.conf")}
        yield lambda name, *args: subprocess.run(
            [program(name), *args], env=env, capture_output=True, text=True, timeout=60
        )


def expanded(slurm, hostlist):
    return sorted(slurm("scontrol", "show", "hostnames", hostlist).stdout.split())


@pytest.mark.parametrize("seed", range(10))
def test_scontrol_expands_a_hostlist_to_the_names_it_was_made_from(slurm, seed):
    rng = random.Random(seed)
    names = {"n", "ml-gpu-x7k2", "n12345678901234567890", "n12345678901234567891"} | {
        rng.choice(["n", "ml-gpu-", "ml-gpu-1-", "r0n"]) + str(rng.randrange(120)).zfill(rng.choice([1, 1, 2, 3]))
        for _ in range(rng.choice([20, 900]))
    }
    assert expanded(slurm, compress(names)) == sorted(names)


def test_scontrol_expands_more_names_than_one_range_may_hold(slurm):
    names = [f"n{index}" for index in range(MAX_RANGE + 2)]
    assert expanded(slurm, compress(names)) == sorted(names)


def test_slurmctld_builds_the_tree_with_every_node_under_its_own_switch(slurm, tmp_path):
    layout = arrange(map(read_node, NODES))
    (tmp_path / "topology.conf").write_text(topology_conf(layout))
    log = slurm("slurmctld", "-D", "-c", "-vvv").stderr
    loaded = dict(re.findall(r"Switch level:\d+ name:(\S+) nodes:(\S+)", log))
    assert list(loaded) == [switch.name for switch in layout.switches], log
    assert expanded(slurm, loaded["root"]) == sorted(NAMES)
    assert loaded["unlocated"] == "ml-cpu-[0-2]"
    assert {"ml-a-[0-17]", "ml-a-[18-35]", "ml-a-[36-39]", "ml-a-[0-39]", "ml-b-[0-65]"} <= set(loaded.values())
    assert "lack access" not in log
    assert "Address already in use" in log


def test_slurmctld_refuses_a_tree_with_an_unknown_child(slurm, tmp_path):
    text = topology_conf(arrange(map(read_node, NODES))).replace("SwitchName=unlocated", "SwitchName=other")
    (tmp_path / "topology.conf").write_text(text)
    assert "invalid child" in slurm("slurmctld", "-D", "-c").stderr
