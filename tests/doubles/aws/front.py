"""What stands between dtrain and moto. The faults are attributes, which tests set."""

import base64
import contextlib
import dataclasses
import threading
import traceback
from xml.etree import ElementTree

from doubles.aws import prices
from doubles.aws.instance import Instance
from doubles.aws.moto import shared_moto
from doubles.aws.network import Cloud, Server, Tunnel
from doubles.aws.placements import Placements
from doubles.aws.wire import Call
from doubles.web import Reply
from real.s3 import REGION, S3

DEEP_LEARNING = "/aws/service/deeplearning/ami/x86_64/"
PLAIN_IMAGE = "ami-0a1202312345678ab"
PLAIN_PARAMETER = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"
PYTORCH_PARAMETER = f"{DEEP_LEARNING}oss-nvidia-driver-gpu-pytorch-2.12-ubuntu-24.04/latest/ami-id"
PYTORCH_IMAGE = "ami-0dee91ea12345678a"


def parse(reply):
    root = ElementTree.fromstring(reply.body)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


@dataclasses.dataclass
class Doom:
    """EC2 accepts a launch, shows it in `state` for so many listings, and then ends it."""

    code: str
    listings: int = 0
    state: str = "pending"


class FakeAws:
    """`s3` is a SeaweedFS, if the test needs one. Instances see the `shared` folders, and have
    `programs`, shell scripts by name, beside their PyTorch."""

    def __init__(self, folder, s3=None):
        self.folder, self.s3 = folder, s3
        self.shared, self.programs = [], {}
        self.instances, self.keys, self.calls = [], {}, []
        self.placements = Placements(self)

        self.throttled = 0  # calls
        self.lost_replies = 0  # to RunInstances
        self.room = None  # or how many instances each zone holds; others hold none
        self.quota = None  # or how many instances the account may have
        self.refusals = {}  # by action: for each next call a status, a code and a message
        self.denied = set()  # services
        self.empty_pages = 0  # before each listing of instances, as filters cause
        self.unknown_for = []  # of each next instance: how many calls that name it find nothing
        self.doom = None  # or, given a new instance's zone, the Doom that it meets or None
        self.quota_lag = 0  # how many launches are refused for instances that have ended
        self.doomed_zones = []  # of the launches that met one
        self._unknown, self._doomed = {}, {}
        self._tokens, self._pages, self._failures = {}, {}, []
        self._lock = threading.RLock()

    def __enter__(self):
        self._moto = shared_moto()
        self._moto.reset()
        with contextlib.ExitStack() as cleanup:
            self.cloud = cleanup.enter_context(contextlib.closing(Cloud()))
            front = cleanup.enter_context(contextlib.closing(Server(self.cloud, self._respond)))
            if self.s3:
                cleanup.enter_context(contextlib.closing(Tunnel(self.cloud, self.s3.port)))
            self._cleanup = cleanup.pop_all()
        self.enter = self.cloud.enter
        self._port = front.server_port
        self.env = {
            "AWS_ACCESS_KEY_ID": S3.access_key,
            "AWS_SECRET_ACCESS_KEY": S3.secret_key,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": front.endpoint,
            "AWS_ENDPOINT_URL_S3": self.s3.endpoint if self.s3 else "http://127.0.0.1:1",
        }
        return self

    def __exit__(self, *exception):
        with self._lock, self._cleanup:
            for instance in self.instances:
                instance.close()
        assert not self._failures, self._failures[0]

    def client(self, service, region=REGION):
        """boto3's, which goes straight to moto."""
        return self._moto.client(service, region)

    def serve_in(self, namespace):
        """At the same endpoint as on the laptop."""
        return Server(namespace, self._respond, self._port)

    def alive(self):
        return [instance for instance in self.instances if instance.state != "terminated"]

    def terminate(self, instance):
        with self._lock:
            if instance.state != "terminated":
                self.client("ec2", instance.region).terminate_instances(InstanceIds=[instance.id])
                instance.close()

    def stop(self, instance):
        with self._lock:
            if instance.state == "running":
                self.client("ec2", instance.region).stop_instances(InstanceIds=[instance.id])
                instance.stop()

    def hasten_dooms(self):
        with self._lock:
            for _, doom in self._doomed.values():
                doom.listings = min(doom.listings, 0)

    def learn_of_all(self):
        with self._lock:
            self._unknown.clear()

    def _respond(self, request):
        with self._lock:
            try:
                call = Call(request)
                reply = self._answer(call)
            except Exception:
                self._failures.append(traceback.format_exc())
                return Reply(400)
            if call.action == "RunInstances" and reply.status == 200 and self.lost_replies:
                self.lost_replies -= 1
                raise ConnectionResetError
            return reply

    def _answer(self, call):
        self.calls.append(call)
        if not call.is_authentic and call.service == "pricing":
            return call.refusal(400, "InvalidSignatureException", "The signature does not match")
        if not call.is_authentic:
            return self._moto.forward(call.request)
        if self.throttled:
            self.throttled -= 1
            if call.service == "ec2":
                return call.refusal(503, "RequestLimitExceeded", "Request limit exceeded.")
            code = "ThrottlingException" if call.is_json else "Throttling"
            return call.refusal(400, code, "Rate exceeded")
        if call.service in self.denied:
            code = "AccessDeniedException" if call.is_json else "AccessDenied"
            return call.refusal(403, code, f"not authorized to perform {call.action}")
        if self.refusals.get(call.action):
            return call.refusal(*self.refusals[call.action].pop(0))
        for name in call.values("InstanceId."):
            if self._unknown.get(name):
                self._unknown[name] -= 1
                return call.refusal(400, "InvalidInstanceID.NotFound", f"'{name}' does not exist")
        special = {
            "DescribeSpotPriceHistory": prices.spot_history,
            "GetProducts": prices.products,
            "GetParameter": self._get_parameter,
            "RunInstances": self._run,
            "DescribeInstances": self._describe,
            **self.placements.actions,
        }
        return special.get(call.action, self._pass_on)(call)

    def _pass_on(self, call):
        reply = self._moto.forward(call.request)
        if reply.status != 200:
            return reply
        if call.action == "ImportKeyPair":
            self.keys[call.fields["KeyName"]] = base64.b64decode(call.fields["PublicKeyMaterial"])
        for instance in self.alive():
            if instance.id not in call.values("InstanceId."):
                continue
            if call.action == "TerminateInstances":
                instance.close()
            elif call.action == "StopInstances":
                assert not instance.is_spot
                instance.stop()
            elif call.action == "StartInstances" and instance.state == "off":
                instance.start()
        return reply

    def _get_parameter(self, call):
        if call.fields["Name"] == PYTORCH_PARAMETER:
            return Reply(200, {"Parameter": {"Name": PYTORCH_PARAMETER, "Value": PYTORCH_IMAGE}})
        if call.fields["Name"] == PLAIN_PARAMETER:
            return Reply(200, {"Parameter": {"Name": PLAIN_PARAMETER, "Value": PLAIN_IMAGE}})
        if call.fields["Name"].startswith(DEEP_LEARNING):
            return call.refusal(400, "ParameterNotFound", "")
        return self._pass_on(call)

    def _run(self, call):
        token = call.fields["ClientToken"]
        if token in self._tokens:
            fields, reply = self._tokens[token]
            assert fields == call.fields, "IdempotentParameterMismatch"
            return reply
        assert len(token) <= 64 and max(map(len, call.values("TagSpecification"))) <= 256
        subnets = self.client("ec2", call.region).describe_subnets(
            SubnetIds=[call.fields["NetworkInterface.1.SubnetId"]]
        )
        zone = subnets["Subnets"][0]["AvailabilityZone"]
        counted = self.instances if self.quota_lag else self.alive()
        if self.quota is not None and len(counted) >= self.quota:
            self.quota_lag = max(self.quota_lag - 1, 0)
            is_spot = "InstanceMarketOptions.MarketType" in call.fields
            code = "MaxSpotInstanceCountExceeded" if is_spot else "VcpuLimitExceeded"
            return call.refusal(400, code, "You have requested more than your limit allows")
        there = sum(instance.zone == zone for instance in self.alive())
        if self.room is not None and there >= self.room.get(zone, 0):
            return call.refusal(500, "InsufficientInstanceCapacity", f"No capacity in {zone}")
        self._check_hardware(call)
        reply = self.placements.refusal(call, zone) or self._moto.forward(call.request)
        if reply.status != 200:
            return reply
        root = parse(reply)
        made = root.find("instancesSet/item")
        name, address = made.findtext("instanceId"), made.findtext("privateIpAddress")
        self._unknown[name] = self.unknown_for.pop(0) if self.unknown_for else 0
        if doom := self.doom and self.doom(zone):
            self._doomed[name] = call.region, doom
            self.doomed_zones.append(zone)
        else:
            self.instances.append(Instance(self, call, name, zone, address))
        self._tokens[token] = call.fields, self._readdress(root)
        return self._tokens[token][1]

    def _check_hardware(self, call):
        """EC2 would refuse these, and moto does not."""
        fields, ec2 = call.fields, self.client("ec2", call.region)
        if fields.get("NetworkInterface.1.InterfaceType") == "efa":
            found = ec2.describe_instance_types(InstanceTypes=[fields["InstanceType"]])
            network = found["InstanceTypes"][0]["NetworkInfo"]
            assert network["EfaInfo"]["MaximumEfaInterfaces"] == network["MaximumNetworkCards"]
        gb, rate, iops = (
            int(fields[f"BlockDeviceMapping.1.Ebs.{name}"])
            for name in ("VolumeSize", "Throughput", "Iops")
        )
        assert 125 <= rate <= min(2000, iops / 4) and 3000 <= iops <= max(3000, 500 * gb)

    def _readdress(self, root):
        addresses = {one.id: one.address for one in self.instances if one.state == "running"}
        for item in root.iterfind(".//instancesSet/item"):
            for name in ("ipAddress", "publicIp", "dnsName", "publicDnsName"):
                for element in item.iter(name):
                    element.text = addresses.get(item.findtext("instanceId"))
        return Reply(200, ElementTree.tostring(root))

    def _meet_dooms(self, is_listing):
        for name, (region, doom) in self._doomed.items():
            if doom.listings == 0:
                self.client("ec2", region).terminate_instances(InstanceIds=[name])
            doom.listings -= is_listing or doom.listings == 0

    def _as_ec2_shows(self, root):
        reservations = root.find("reservationSet")
        for reservation in list(reservations):
            item = reservation.find("instancesSet/item")
            name = item.findtext("instanceId")
            _, doom = self._doomed.get(name, (None, None))
            if self._unknown.get(name):
                reservations.remove(reservation)
            elif doom and item.findtext("instanceState/name") == "terminated":
                item.find("stateReason/code").text = doom.code
                item.find("stateReason/message").text = f"{doom.code}: as the test ordered"
            elif doom:
                item.find("instanceState/name").text = doom.state
        return root

    def _describe(self, call):
        if token := call.fields.get("NextToken"):
            left, reply = self._pages.pop(token)
        else:
            self._meet_dooms(is_listing=not call.values("InstanceId."))
            left, reply = self.empty_pages, self._moto.forward(call.request)
        if reply.status != 200:
            return reply
        if not left:
            return self._readdress(self._as_ec2_shows(parse(reply)))
        token = f"page+{len(self.calls)}/="
        self._pages[token] = left - 1, reply
        page = f"<reservationSet/><nextToken>{token}</nextToken>"
        return Reply(200, f"<{call.action}Response>{page}</{call.action}Response>".encode())
