"""The aarch64 agent under qemu-user. Run by `make test-cross`."""

import shutil
import subprocess

import pytest

from support import BUILD, REPOSITORY
from support.rigs.aws import Rig

pytestmark = pytest.mark.cross

ARM = REPOSITORY / "build/portable/aarch64"
ARM_AGENT = ARM / "bin/dtrain-agent"
ARM_LIBC = "/usr/aarch64-linux-gnu"
# Any ELF header with machine 183.
MAGIC = r"\x7fELF" + r"\x00" * 14 + r"\xb7\x00"
MASK = r"\xff" * 4 + r"\x00" * 14 + r"\xff\xff"

# Says its rank to rank 0, which passes it back. It is C, so that the aarch64 shim is what loads.
CALLER = """
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) {
    struct sockaddr_in at = {AF_INET, htons(atoi(getenv("MASTER_PORT")))};
    inet_pton(AF_INET, getenv("MASTER_ADDR"), &at.sin_addr);
    char own = *getenv("RANK"), heard = 0;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (own == '0' && !bind(fd, (void *)&at, sizeof at) && !listen(fd, 1))
        fd = accept(fd, NULL, NULL);
    while (own != '0' && connect(fd, (void *)&at, sizeof at))
        fd = (close(fd), usleep(50000), socket(AF_INET, SOCK_STREAM, 0));
    if (write(fd, &own, 1) != 1 || read(fd, &heard, 1) != 1)
        return 1;
    printf("heard %c\\n", heard);
}
"""


@pytest.fixture
def emulating(dtrain):
    """Puts the laptop in a user namespace where the kernel hands aarch64 programs to qemu."""
    if not (qemu := shutil.which("qemu-aarch64-static")):
        pytest.skip("qemu-user-static is not installed")
    rule = f":aarch64:M::{MAGIC}:{MASK}:{qemu}:PF"
    folder = "/proc/sys/fs/binfmt_misc"
    setup = f"mount -t binfmt_misc none {folder} && printf %s '{rule}' >{folder}/register"
    command = ["unshare", "-Urm", "sh", "-c", f"{setup} && echo up && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"up\n":
            pytest.skip("a user namespace's own binfmt_misc needs Linux 6.7")
        dtrain.enter = ["nsenter", f"--user=/proc/{holder.pid}/ns/user", "--preserve-credentials"]
        dtrain.env["QEMU_LD_PREFIX"] = ARM_LIBC
        yield
        dtrain("destroy", "--all", "--yes", "--discard", "--provider", "local", code=None)
        dtrain.enter = []


@pytest.fixture
def arm_nodes(dtrain, emulating, tools):
    (tools / "uname").write_text("#!/bin/sh\necho Linux aarch64\n")
    (tools / "uname").chmod(0o755)
    return dtrain.rent_local(2)


def test_an_aarch64_node_gets_its_own_agent_and_restarts_from_a_checkpoint(dtrain, arm_nodes):
    assert (dtrain.home / "bin/dtrain-agent").read_bytes() == ARM_AGENT.read_bytes()
    script = """
        [ -e ckpt/step ] && exec echo "rank $RANK resumed from $(cat ckpt/step)"
        until [ -e go ]; do sleep 0.05; done
        [ $RANK = 1 ] || { echo 7 >ckpt/step; "$DTRAIN_AGENT" commit; exit 3; }
        exec sleep 1000"""
    dtrain.deploy_shell(script, "--checkpoint-dir", "ckpt", "--settle", "off", "--max-restarts", 1)
    follower = dtrain.start("logs", "-f")
    dtrain("run", "touch go")
    said = follower.finish()
    assert "rank 0 resumed from 7" in said and "rank 1 resumed from 7" in said
    dtrain.deploy_shell("true")
    pids = [node["agent"]["pid"] for node in dtrain.json("status")["nodes"]]
    assert pids == [node["agent"]["pid"] for node in arm_nodes], "they were taken for outdated"


@pytest.mark.parametrize("encrypt", ["on", "off"])
def test_workers_of_both_processors_meet_through_the_mesh(dtrain, emulating, nodes, encrypt):
    dtrain.write("caller.c", CALLER)
    flags = ["--mesh", "on", "--mesh-encrypt", encrypt, "--mixed-commands", "--no-python"]
    agents = []
    for rank, compiler in enumerate(["aarch64-linux-gnu-gcc", "gcc"]):
        subprocess.run(
            [compiler, "-o", f"caller{rank}", "caller.c"], cwd=dtrain.project, check=True
        )
        own = {} if rank else {"launcher": [*dtrain.enter, ARM_AGENT, "run"]}
        agents.append(nodes.start(rank, *flags, f"./caller{rank}", **own))
    assert "heard 1" in agents[0].finish() and "heard 0" in agents[1].finish()


@pytest.mark.parametrize("name", ["nccl_check", "xid_watch"])
def test_the_carried_programs_load_and_act_as_the_native_ones(dtrain, emulating, name):
    native, emulated = (
        subprocess.run(
            [*dtrain.enter, build / "embedded" / name], env=dtrain.env, capture_output=True
        )
        for build in (BUILD, ARM)
    )
    assert (emulated.returncode, emulated.stderr) == (native.returncode, native.stderr)


def test_arm_offers_are_shown_only_when_asked_for(dtrain, vast):
    usual, arm = vast.add_offer().id, vast.add_offer(cpu_arch="arm64").id
    assert [int(offer["id"]) for offer in dtrain.json("search")] == [usual]
    assert "--image" in dtrain("search", "cpu_arch=arm64", code=1).stderr
    offers = dtrain.json("search", "cpu_arch=arm64", "--image", "me/for-arm")
    assert [int(offer["id"]) for offer in offers] == [arm]


def test_an_arm_laptop_rents_and_builds_for_x86(dtrain, vast):
    usual, _ = vast.add_offer().id, vast.add_offer(cpu_arch="arm64")
    dtrain.enter = [*vast.enter, "qemu-aarch64-static", "-L", ARM_LIBC]
    dtrain.program, own = ARM / "stage/bin/dtrain", dtrain.program
    offers = dtrain.json("search")
    dtrain("init")
    dtrain.program = own
    assert [int(offer["id"]) for offer in offers] == [usual]
    [agent] = dtrain.project.rglob("dtrain-agent")
    assert agent.read_bytes() == (ARM.with_name("x86_64") / "bin/dtrain-agent").read_bytes()


def test_a_graviton_type_needs_an_image_of_its_own(dtrain):
    with Rig(dtrain):
        search = ["--provider", "aws", "--spot", "g5g.xlarge"]
        assert "--image with an arm64 AMI" in dtrain("search", *search, code=1).stderr
        offers = dtrain.json("search", *search, "--image", "ami-0a7a7a712345678ab")
        assert {offer["id"].partition("@")[0] for offer in offers} == {"g5g.xlarge"}
        refusal = dtrain("search", *search, "--image", "ami-0a1202312345678ab", code=1).stderr
        assert "g5g.xlarge cannot run" in refusal
