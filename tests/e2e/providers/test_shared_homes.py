"""Clusters that share a host, and hosts that share a home, keep out of each other's way."""

import pytest

from support.rigs.ssh import Lab

TRAIN = 'echo "from $(cat "$2" 2>/dev/null)."; mkdir -p ckpt; printf {name} >ckpt/last.pt\n'


@pytest.fixture
def lab(dtrain, namespaces):
    lab = Lab(dtrain)
    yield lab
    lab.close()


def workspaces(nodes):
    return [node["workspace"] for node in nodes]


def test_each_host_has_a_workspace_that_it_finds_again_and_setups_take_turns(dtrain, lab):
    hosts = lab.add_hosts_with_one_home(3)
    first = workspaces(lab.rent())
    assert len(set(first)) == 3 and "/home/user/workspace" in first
    assert not any(":" in path for path in first)
    # Together they take longer than the barrier waits without progress.
    setup = "mkdir build && mkdir ~/installing && sleep 1.5 && rmdir ~/installing"
    flags = ["--check", "off", "--setup", setup, "--barrier-timeout", 4]
    dtrain.deploy_shell("echo $DTRAIN_NODE_INDEX >result", *flags)
    dtrain("wait")
    for index, host in enumerate(hosts):
        host.run("pkill -KILL -x dtrain-agent")
        assert dtrain("ssh", index, "--", "cat result").stdout.endswith(f"{index}\n")
    dtrain("destroy")
    lab.hosts.reverse()
    assert workspaces(lab.rent()) == first[::-1]
    lab.hosts.reverse()


def test_a_second_cluster_stays_on_the_workspaces_disk_and_out_of_the_results(dtrain, lab):
    lab.add_hosts(1)
    assert workspaces(lab.rent()) == ["/workspace"]
    dtrain.deploy_shell("touch first")
    assert workspaces(lab.rent("--cluster", "b")) == ["/workspace/.dtrain/b-10.77.0.1-22"]
    dtrain.deploy_shell("touch second", "--cluster", "b")
    for cluster, result in ("b", "second"), ("default", "first"):
        dtrain("wait", "--cluster", cluster)
        dtrain("fetch", "--cluster", cluster, "-o", cluster)
        fetched = (dtrain.project / cluster).rglob("*")
        assert [path.name for path in fetched if path.suffix != ".log"] == [result]


def test_only_its_own_project_resumes_from_what_a_destroyed_cluster_left(dtrain, lab):
    (host,) = lab.add_hosts_with_one_home(1)

    def launch(name, *flags):
        dtrain.write(f"{name}/train.sh", TRAIN.format(name=name))
        resume = ["--checkpoint-dir", "ckpt", "--resume-args", "--resume {checkpoint}"]
        job = [*resume, *flags, "--check", "off", "--script", f"{name}/train.sh"]
        said = dtrain("launch", "--provider", "ssh", host.login, *job).stdout
        dtrain("destroy", *flags, code=None)
        return said

    assert "from ." in launch("cats")
    assert "from ." in launch("speech", "--cluster", "other")
    assert "from cats." in launch("cats")
    assert "from ." in launch("speech")
    (aside,) = host.path("/home/user/workspace").glob("ckpt.old-*")
    assert (aside / "last.pt").read_text() == "cats"


def test_a_node_from_before_claims_keeps_its_workspace_and_its_results(dtrain, lab):
    (host,) = lab.add_hosts_with_one_home(1)
    lab.rent()
    dtrain.deploy_shell("echo precious >result")
    dtrain("wait")
    host.run("pkill -KILL -x dtrain-agent")
    host.run("cd /home/user && rm -r workspace/.dtrain .dtrain/nodes/*/workspace-path")
    assert workspaces(lab.rent("--cluster", "new")) == ["/home/user/workspace-new-10.77.0.1"]
    dtrain("fetch", "-o", "out")
    assert (dtrain.project / "out/result").read_text() == "precious\n"


def test_a_host_whose_address_has_changed_has_its_files(dtrain, lab):
    (host,) = lab.add_hosts_with_one_home(1)
    lab.rent()
    dtrain("destroy")
    lab.switch.plug(host.network, "10.77.0.9/24", "eth1")
    host.login = "user@10.77.0.9"
    assert workspaces(lab.rent()) == ["/home/user/workspace"]
