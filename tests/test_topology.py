from pathlib import Path

import pandas as pd

from innolab.host import machine, topology


def sysfs(root, machine):
    cpus = pd.read_csv(Path(__file__).parent / "fixtures/topologies" / f"{machine}.csv", comment="#")
    for cpu, core, node in cpus.itertuples(index=False):
        folder = root / f"sys/devices/system/cpu/cpu{cpu}"
        (folder / "topology").mkdir(parents=True)
        (folder / "topology/thread_siblings_list").write_text(",".join(map(str, cpus.cpu[cpus.core == core])) + "\n")
        if pd.notna(node):
            (folder / f"node{node:.0f}").mkdir()
    return cpus.cpu.tolist()


def sets(root, allowed, quota=None):
    return topology.sets(topology.read(allowed, root), quota).set_index("cpus")


def test_one_numa_node_fills_before_the_next(tmp_path):
    found = sets(tmp_path, sysfs(tmp_path, "epyc_7451"))
    assert found.cores.unique().tolist() == [1, 2, 4, 6, 8, 16, 32, 48]
    assert found.cpu_list["6 cores-HT"] == "0 1 2 3 4 5 48 49 50 51 52 53"
    assert found.nodes[["6 cores", "8 cores", "48 cores-HT"]].tolist() == [1, 2, 8]


def test_the_articles_sets_on_a_machine_like_the_articles(tmp_path):
    found = sets(tmp_path, sysfs(tmp_path, "xeon_x7550"))
    assert found.hardware_threads[-5:].to_dict() == {
        "8 cores-HT": 16,
        "16 cores": 16,
        "16 cores-HT": 32,
        "32 cores": 32,
        "32 cores-HT": 64,
    }
    assert found.cpu_list["16 cores"] == " ".join(map(str, range(16)))


def test_only_allowed_cpus_are_used(tmp_path):
    sysfs(tmp_path, "epyc_7451")
    assert sets(tmp_path, [10, 58, 59]).cpu_list.to_dict() == {
        "1 core": "10",
        "1 core-HT": "10 58",
        "2 cores": "10 59",
        "2 cores-HT": "10 58 59",
    }


def test_a_containers_quota_caps_the_sets(tmp_path):
    allowed = sysfs(tmp_path, "epyc_7451")
    files = {
        "proc/self/cgroup": "0::/pod/box",
        "sys/fs/cgroup/pod/box/cpu.max": "max 100000",
        "sys/fs/cgroup/pod/cpu.max": "450000 100000",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert sets(tmp_path, allowed, machine.cpu_quota(tmp_path)).index.tolist() == [
        "1 core",
        "1 core-HT",
        "2 cores",
        "2 cores-HT",
        "4 cores",
    ]


def test_hosts_are_pooled_only_with_equal_hardware_and_mitigations():
    one = machine.facts() | {"mitigations": {"mds": "Not affected", "spectre_v2": "Mitigation: Retpolines"}}
    rebooted = one | {"mitigations": one["mitigations"] | {"spectre_v2": "Vulnerable"}}
    assert machine.difference(one, one | {"kernel": "another"}) == ""
    assert machine.difference(one, rebooted) == "mitigations (spectre_v2)"
    assert machine.difference(one, one | {"cpus": one["cpus"] + 1}).startswith("hardware")
