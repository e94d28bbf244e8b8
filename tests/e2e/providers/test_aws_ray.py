"""Ray cluster files, on instances that are namespaces with a real sshd."""

import json
import subprocess
import textwrap

import pytest

from doubles.aws.instance import PLAIN_IMAGE
from doubles.aws.moto import ACCOUNT
from real.ray_cluster import QUIET
from real.s3 import S3
from support import PATIENCE, REPOSITORY, files_in, pytorch_folders, pytorch_python
from support.rigs.aws import Rig

RAY_FILE = """\
cluster_name: tutorial
max_workers: 4
provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2b, us-west-2c
auth: {ssh_user: ec2-user}
docker: {image: "rayproject/ray-ml:latest-gpu"}
available_node_types:
  ray.head.default:
    node_config: &common
      InstanceType: m5.large
      ImageId: ami-0a1202312345678ab
  ray.worker.default:
    min_workers: 2
    node_config:
      <<: *common
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot, SpotOptions: {MaxPrice: 0.6}}
      BlockDeviceMappings: [{DeviceName: /dev/xvda, Ebs: {VolumeSize: 140}}]
head_node_type: ray.head.default
file_mounts:
  ~/my data: ./data
  notes/it's.txt: data/a.txt
rsync_exclude: ["*.big"]
setup_commands:
  - echo 'export FROM_SETUP=yes' >>~/.profile
worker_setup_commands:
  - echo $FROM_SETUP >~/prepared
head_start_ray_commands: [ray start --head]
"""
# As published guides have it: a head without a GPU, an image without a driver, which the workers'
# start commands install, and workers that only the autoscaler would add.
GUIDE_FILE = f"""\
cluster_name: guide
provider: {{type: aws, region: eu-central-1, cache_stopped_nodes: False}}
auth: {{ssh_user: ubuntu}}
min_workers: 1
max_workers: 5
idle_timeout_minutes: 10
available_node_types:
  ray.head.default:
    resources: {{resources: 5}}
    node_config: {{ImageId: {PLAIN_IMAGE}, InstanceType: m7i.large}}
  ray.worker.default:
    resources: {{resources: 15}}
    node_config:
      IamInstanceProfile:
        Arn: arn:aws:iam::<your-account-id>:instance-profile/trainers
      ImageId: {PLAIN_IMAGE}
      InstanceType: g4dn.xlarge
      BlockDeviceMappings: [{{DeviceName: /dev/sda1, Ebs: {{VolumeSize: 256}}}}]
head_node_type: ray.head.default
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
  - pip show ray
worker_start_ray_commands:
  - ray stop
  - sudo DEBIAN_FRONTEND=noninteractive apt install nvidia-driver-550 -y
  - sudo modprobe -r nvidia
  - sudo modprobe nvidia
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
setup_commands:
  - sudo apt update
  - pip install -U "ray[data,train]"
"""


@pytest.fixture
def aws(dtrain):
    with Rig(dtrain) as rig:
        rig.aws.programs["pip"] = 'echo "$*" >>~/pip-calls'
        rig.aws.programs["ray"] = "exit 1"  # which no command may reach
        rig.aws.programs["python3"] = "true"
        yield rig.aws


@pytest.fixture
def guide(aws):
    """The file, once its reader has made the profile and filled in the account."""
    aws.client("iam").create_instance_profile(InstanceProfileName="trainers")
    return GUIDE_FILE.replace("<your-account-id>", ACCOUNT)


@pytest.fixture
def rent(dtrain):
    return lambda text, *flags, code=0: dtrain(
        "rent", "-f", dtrain.write("raycluster.yaml", text), *flags, code=code
    )


def test_a_ray_cluster_file_says_what_to_rent_and_how_to_prepare_it(dtrain, aws, rent):
    aws.programs["python3"] = 'echo "$*" >>~/asked; [ "$1" = -m ]'
    assert "./data: No such file" in rent(RAY_FILE, code=1).stderr
    dtrain.write("data/a.txt", "a")
    dtrain.write("data/b.big", S3.secret_key)
    assert "b.big holds your account's key" in rent(RAY_FILE, code=1).stderr
    dtrain.write("data/b.big", "b")
    for old, new, complaint in [
        ("type: aws", "type: gcp", "line 4: provider.type must be aws"),
        ("min_workers: 2", "min_workers: two", "line 15: min_workers must be a whole number"),
        ("head_node_type: ray.", "head_node_type: ", "names none of"),
    ]:
        assert complaint in rent(RAY_FILE.replace(old, new), code=2).stderr
    old_style = """
        provider: {type: aws, region: us-east-1}
        min_workers: 2
        head_node: {InstanceType: g6.xlarge}
        worker_nodes: {InstanceType: g6.xlarge, ImageID: latest_dlami, Monitoring: {}}
        setup_comands: []
    """
    plan = rent(old_style, "--dry-run", "--json")
    assert plan.stdout.count("g6.xlarge@us-east-1a") == 3
    assert "was setup_commands meant?" in plan.stderr and "Monitoring is not used" in plan.stderr
    assert not aws.instances

    failed = rent(RAY_FILE.replace("echo $FROM_SETUP", "echo broken; exit 3"), "-n", 1, code=1)
    assert "code 3: broken" in failed.stderr and not aws.alive()

    said = rent(RAY_FILE.replace("\n", "\r\n")).stderr
    assert "no m5.large is rented" in said and "docker is not used" in said
    assert [instance.zone for instance in aws.alive()] == ["us-west-2b"] * 2
    for instance in aws.alive():
        assert {
            "InstanceType": "g5.xlarge",
            "InstanceMarketOptions.SpotOptions.MaxPrice": "0.600000",
            "BlockDeviceMapping.1.DeviceName": "/dev/xvda",
            "BlockDeviceMapping.1.Ebs.VolumeSize": "140",
        }.items() <= instance.fields.items()
        assert files_in(instance.home("my data")) == {"a.txt": b"a"}
        assert instance.home("notes/it's.txt").read_text() == "a"
        assert instance.home("prepared").read_text() == "yes\n"
        assert "pip install ray" in instance.home("asked").read_text()


def test_workers_that_are_left_to_the_autoscaler_are_rented(aws, rent, guide):
    def count(text, *flags):
        return len(json.loads(rent(text, "--dry-run", "--json", *flags).stdout))

    own_limit = "    resources: {resources: 15}\n"
    assert count(guide) == 5
    assert count(guide.replace(own_limit, "    max_workers: 3\n")) == 3
    assert count(guide.replace(own_limit, "    max_workers: 7\n")) == 5
    assert count(guide.replace("m7i.large", "g4dn.xlarge")) == 6
    unbounded = guide.replace("max_workers: 5", "max_workers: 100")
    assert "from 0 to 100 workers" in rent(unbounded, code=2).stderr
    assert count(unbounded, "-n", 2) == 2
    assert "your own account's number" in rent(GUIDE_FILE, code=2).stderr
    assert not aws.instances


def test_a_gpu_type_that_shows_no_gpu_is_released(aws, rent, guide):
    said = rent(guide.replace("  - sudo modprobe nvidia\n", ""), "-n", 1, code=1).stderr
    assert "has 1 GPU, and nvidia-smi shows fewer" in said and "NVIDIA driver" in said
    assert len(aws.instances) == 1 and not aws.alive()


def test_a_node_that_a_supervisor_rents_is_prepared_as_the_others(dtrain, aws, rent, guide):
    dtrain.write("words.txt", "mounted")
    rent(guide + "file_mounts: {~/words: words.txt}\n", "-n", 1)
    order = ["-n", 2, "--provider", "aws", "--image", PLAIN_IMAGE, "g4dn.xlarge", "--check", "off"]
    script = 'echo "$(nvidia-smi -L | grep -c ^GPU) $(cat ~/words) $(grep -c install ~/pip-calls)"'
    said = dtrain.start("launch", *order, "--", "sh", "-c", script).finish()
    assert said.count("1 mounted 1") == 2 and len(aws.instances) == 2


def test_jobs_get_what_ray_start_would_have_had(dtrain, aws, rent, guide):
    start = """\
  - |
    ulimit -n 512; export CACHE="/a b/it's" && echo $RAY_HEAD_IP >~/head
    env DEPTH=2 /opt/none/bin/ray start --num-cpus 3 --resources='{"tape": 2}' \\
      --temp-dir=/scratch --block && touch ~/went-on
"""
    file = guide.replace("setup_commands:", f"{start}setup_commands:")
    file = file.replace(
        "- ray start --head", "- DEPTH=head ONLY=head ray start --num-gpus=0 --head"
    )
    said = rent(file + "head_setup_commands: [pip install boto3]\n", "-n", 2).stderr
    assert "--temp-dir of `ray start` is not used" in said and "--block of" not in said
    dtrain.deploy_shell('printf "%s\\n" "$CACHE" "$DEPTH$ONLY" "$RAY_OVERRIDE_RESOURCES" >~/seen')
    dtrain("wait")
    head, worker = aws.instances
    for instance, custom in ((head, 20), (worker, 15)):
        cache, depth, resources = instance.home("seen").read_text().splitlines()
        assert (cache, depth) == ("/a b/it's", "2") and instance.home("went-on").exists()
        assert json.loads(resources) == {"CPU": 3, "tape": 2, "resources": custom}
        assert instance.home("head").read_text().strip() == head.private_address
    everywhere = "install -U ray[data,train]\n"
    assert head.home("pip-calls").read_text() == f"{everywhere}install boto3\nshow ray\n"
    assert worker.home("pip-calls").read_text() == everywhere


@pytest.mark.frameworks
def test_a_guides_workflow_carries_over(dtrain, aws, rent, guide):
    ray = subprocess.check_output([REPOSITORY / "scripts/find-ray"], text=True).strip()
    aws.shared = [*pytorch_folders(), ray]
    aws.programs["python3"] = f'PYTHONPATH={ray} exec {pytorch_python()} "$@"'

    rent(guide.replace("max_workers: 5", "max_workers: 2"))  # ray up
    assert [len(node["gpus"]) for node in dtrain.json("status")["nodes"]] == [1, 1]
    assert all("trainers" in one.fields["IamInstanceProfile.Arn"] for one in aws.instances)

    script = """
        import os, socket, time, torch, ray.train.torch

        def work():
            ranks = torch.ones(1)
            torch.distributed.all_reduce(ranks)
            print(f"{socket.gethostname()} is one of {int(ranks)}")

        ray.init()
        each = ray.train.ScalingConfig(num_workers=2, resources_per_worker={"resources": 15})
        named = ray.train.RunConfig(name="trial")
        ray.train.torch.TorchTrainer(work, scaling_config=each, run_config=named).fit()
        print("trained", flush=True)
        while not os.path.exists(os.path.expanduser("~/looked")):
            time.sleep(0.1)
    """
    dtrain.write("train.py", textwrap.dedent(script))
    quiet = [f"--env={name}={value}" for name, value in {**QUIET, "RAY_DEDUP_LOGS": 0}.items()]
    submit = ["--framework", "ray", "--workdir", ".", "--max-restarts", 0, *quiet]
    dtrain("deploy", *submit, "--", "python3", "train.py")  # ray job submit
    dtrain.start("logs", "-f").wait_to_say("trained", patience=5 * PATIENCE)
    dtrain.start("forward", 8265).wait_to_say(":8265")  # ray dashboard
    ask = ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:8265/api/version"]
    assert "ray_version" in subprocess.check_output([*aws.enter, *ask], text=True)
    aws.instances[0].home("looked").touch()
    dtrain("wait")
    log = dtrain("logs").stdout
    assert all(f"{instance.id} is one of 2" in log for instance in aws.instances), log

    assert "trial" in dtrain("ssh", "--", "ls ~/ray_results").stdout  # ray attach
    dtrain("destroy", "--output", "out")  # ray down
    assert list(dtrain.project.glob("out/**/ray_results/trial/*")) and not aws.alive()
