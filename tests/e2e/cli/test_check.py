"""`dtrain check`, the NCCL check and the watch for Xid errors. No test here needs a GPU."""

import re
import subprocess

import pytest

from doubles import gpu_libraries, nvidia_smi
from doubles.vast import FakeVast
from support import REPOSITORY, wait_for


@pytest.fixture(scope="module")
def fake_libraries(tmp_path_factory):
    return gpu_libraries.install(tmp_path_factory.mktemp("fake-nccl"))


@pytest.fixture
def gpus(dtrain, fake_libraries):
    """Gives this machine four GPUs, which local nodes share."""
    tools = dtrain.folder / "tools"
    nvidia_smi.install(tools, [{}] * 4)
    dtrain.env.update(fake_libraries, PATH=f"{tools}:{dtrain.env['PATH']}")
    del dtrain.env["CUDA_VISIBLE_DEVICES"]
    return tools


def as_flags(variables):
    return [word for name, value in variables.items() for word in ("--env", f"{name}={value}")]


def findings(report, level):
    return [(each["node"], each["text"]) for each in report["findings"] if each["level"] == level]


def test_without_a_gpu_it_says_so_and_leaves_nothing_behind(dtrain):
    dtrain.rent_local(2)
    dtrain.deploy_shell("echo kept")
    dtrain("wait")
    before = sorted(dtrain.workspace(0).iterdir())
    output = dtrain("check").stdout
    assert "NCCL: no all-reduce was run, as there is no GPU" in output
    assert re.search(r"^1 +0 +direct +[\d.]+ ms +[\d.]+ [MG]bit/s$", output, re.M)
    assert sorted(dtrain.workspace(0).iterdir()) == before
    assert dtrain("logs", "--raw").stdout == "kept\n" * 2
    assert "such as 124M" in dtrain("check", "--params", "many", code=2).stderr


@pytest.mark.parametrize("mesh", ["auto", "on"])
def test_the_all_reduce_runs_on_every_gpu(dtrain, gpus, mesh):
    dtrain.rent_local(2)
    report = dtrain.json("check", "--mesh", mesh)
    assert report["network"] == {"auto": "plain", "on": "mesh"}[mesh]
    nccl = report["nccl"]
    assert (nccl["result"], nccl["ranks"], nccl["ranks_joined"]) == ("ok", 4, 4)
    assert nccl["bus_bytes_per_s"] > 0


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("wrong-sum", "NCCL fails on GPU 3: 1 of 8388608 numbers came back wrong"),
        ("nccl-init-fails", "NCCL fails on GPU 3: ncclCommInitRank"),
    ],
)
def test_the_gpu_at_fault_is_named(dtrain, gpus, fault, complaint):
    dtrain.rent_local(2)
    report = dtrain.json("check", *as_flags(gpu_libraries.fault(fault, rank=3)), code=1)
    [(node, text)] = findings(report, "bad")
    assert node == 1 and text.startswith(complaint)
    assert report["nccl"]["result"] == "failed" and report["nccl"]["bus_bytes_per_s"] is None


def test_pytorchs_own_nccl_is_preferred(dtrain, gpus, fake_libraries):
    library = dtrain.folder / "packages/nvidia/nccl/lib/libnccl.so.2"
    library.parent.mkdir(parents=True)
    library.symlink_to(f"{fake_libraries['LD_LIBRARY_PATH']}/libnccl.so.2")
    dtrain.rent_local(1)
    assert dtrain.json("check")["nccl"]["library"] == "libnccl.so.2"
    report = dtrain.json("check", "--env", f"PYTHONPATH={dtrain.folder}/packages")
    assert report["nccl"]["library"] == str(library)
    report = dtrain.json("check", "--env", "DTRAIN_NCCL_LIBRARY=/nowhere")
    assert report["nccl"]["not_run_because"].startswith("no NCCL was found")


def test_a_bad_node_is_caught_before_a_job(dtrain, gpus):
    dtrain.rent_local(1)
    dtrain.env.update(gpu_libraries.fault("cuda-init-fails"))
    dtrain.rent_local(1)
    refusal = dtrain.deploy_shell("touch ran", code=1).stderr
    assert (
        re.search("bad: node 1: CUDA fails on GPU [23]: cuInit", refusal)
        and "--check off" in refusal
    )
    assert not (dtrain.workspace(0) / "ran").exists()
    dtrain.deploy_shell("sleep 1000", "--check", "off")
    assert dtrain.json("check")["nccl"]["not_run_because"] == "a job is using the GPUs"


@pytest.mark.sanitized
def test_it_names_the_bad_and_the_slow_and_prices_a_step(dtrain, vast, fake_libraries):
    prices = {"inet_up_cost": 0.01, "inet_down_cost": 0.02}
    vast.add_offer(dph_base=0.1, num_gpus=2, gpus=[{"pcie.link.width.current": 1}], **prices)
    vast.add_offer(dph_base=0.2, gpu_name="H100 SXM", gpus=[{"name": "NVIDIA A100-SXM4"}], **prices)
    vast.add_offer(dph_base=0.3, gpus=[{"remapped_rows.failure": "Yes"}], **prices)
    for offer in list(vast.offers):
        dtrain("rent", offer)
    dtrain("rent", "--wait", vast.add_offer(**prices).id)
    instances = vast.live()
    instances[3].router.run("tc qdisc add dev eth0 root tbf rate 20mbit burst 32k latency 50ms")

    report = dtrain.json("check", "--params", "125M", code=1)
    bad = [finding for finding in findings(report, "bad") if "CUDA fails" not in finding[1]]
    assert bad == [
        (0, "it has 1 of the 2 GPUs that were rented"),
        (1, "GPU 0 is NVIDIA A100-SXM4, and was rented as H100 SXM"),
        (2, "GPU 0 is unhealthy: bad memory could not be remapped"),
    ]
    warnings = findings(report, "warning")
    assert (0, "GPU 0 has 1 of its 16 PCIe lanes") in warnings
    assert any(node == 3 and text.startswith("it sends at") for node, text in warnings)
    [slowest] = [link for link in report["links"] if (link["from"], link["to"]) == (3, 0)]
    step = report["step"]
    assert step["bytes_per_node"] == 750e6 and step["dollars"] == pytest.approx(4 * 0.75 * 0.03)
    assert step["seconds"] == pytest.approx(750e6 / slowest["bytes_per_s"], rel=0.001)


def test_a_node_that_is_cut_off_is_the_only_one_blamed(dtrain, vast):
    instances = dtrain.rent_vast(vast, 3)
    instances[2].router.configure(blocked=[instance.address for instance in instances[:2]])
    refusal = dtrain.deploy_shell("true", code=1).stderr
    assert re.findall(r"bad: (node \d)", refusal) == ["node 2"]


@pytest.mark.parametrize("encrypt", ["on", "off"])
def test_the_real_nccl_starts_across_nat(dtrain, namespaces, encrypt):
    libraries = dtrain.folder / "libraries"
    variables = gpu_libraries.install(libraries, real_nccl=True)
    with FakeVast(dtrain.folder / "vast", shared=[libraries]) as vast:
        dtrain.use_vast(vast)
        dtrain.rent_vast(vast, 3)
        report = dtrain.json("check", "--mesh-encrypt", encrypt, *as_flags(variables), code=1)
        dtrain.enter = []
    nccl = report["nccl"]
    assert (nccl["version"], nccl["ranks"], nccl["ranks_joined"]) == ("2.28.9", 3, 3)
    # Only a real GPU could run the kernel.
    assert {text.split(": ")[1] for _, text in findings(report, "bad")} == {"ncclAllReduce"}


def test_a_native_worker_gets_the_id_from_its_agent(dtrain, gpus):
    root = gpu_libraries.nccl_root()
    source = REPOSITORY / "examples/nccl/all_reduce.c"
    build = ["cc", "-Wall", "-Werror", "-isystem", root / "include", source, "-L", root / "lib"]
    subprocess.run([*build, "-lnccl", "-lcudart", "-o", dtrain.project / "sum"], check=True)
    dtrain.rent_local(2)
    dtrain("deploy", "--mesh", "on", "--", "./sum")
    assert sorted(dtrain.finished_logs("--raw").splitlines()) == [
        f"rank {rank} of 4 has the sum 10" for rank in range(4)
    ]


def test_the_agents_socket_refuses_nonsense(dtrain):
    source = r"""
        import os, socket

        for request in (b"put a 1\nx", b"put a 1\ny", b"get a\r\n", b"put b 4097\n", b"get a/b\n",
                        b"connect 0 22\n", b"x" * 160):
            with socket.socket(socket.AF_UNIX) as agent:
                agent.connect("\0" + os.environ["DTRAIN_AGENT_SOCKET"][1:])
                agent.sendall(request)
                print(agent.recv(200).decode().strip())
    """
    dtrain.rent_local(1)
    dtrain.deploy_python(source)
    assert dtrain.finished_logs("--raw").splitlines() == [
        "ok 0",
        "error a has another value already",
        "ok 1",
        "x",
        "error a value is up to 4096 bytes",
        "error a name is up to 64 letters, digits, '-', '_' and '.', and a value up to 4096 bytes",
        "error a request is `put NAME SIZE` or `get NAME`",
        "error a request is up to 160 bytes",
    ]


def test_xids_are_logged_restart_the_job_or_mark_the_gpu(dtrain, gpus):
    xids = gpu_libraries.Xids(dtrain.folder / "xids")
    dtrain.env.update(xids.environment)
    uuid = dtrain.rent_local(1)[0]["gpus"][1]["uuid"]
    dtrain.deploy_shell("sleep 1000")

    def send(xid, attempt):
        xids.wait_until_registered(uuid, times=attempt)
        xids.send(uuid, xid)
        wait_for(lambda: f"GPU 1 reported Xid {xid}" in dtrain("logs").stderr)

    def health():
        return [gpu["health"] for gpu in dtrain.json("status")["nodes"][0]["gpus"]]

    send(43, attempt=1)
    send(109, attempt=1)
    xids.wait_until_registered(uuid, times=2)
    assert health() == ["ok"] * 4
    assert "Xid 109" in dtrain.json("status")["job"]["cause"]["summary"]
    send(109, attempt=2)
    wait_for(lambda: health() == ["ok", "failed", "ok", "ok"])
    assert "GPU 1 is unhealthy: Xid 109" in dtrain("check", code=1).stdout
