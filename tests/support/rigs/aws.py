"""The aws provider, before moto and instances that are namespaces."""

import contextlib

import pytest

from doubles.aws import FakeAws
from doubles.aws.front import PYTORCH_IMAGE
from real import netns
from real.ssh_host import make_key


class Rig:
    def __init__(self, dtrain, s3=None):
        self.flags = ["--provider", "aws"]
        self.order = ["--spot", "g4dn.xlarge"]
        self.aws = FakeAws(dtrain.folder / "aws", s3)
        self._dtrain = dtrain

    def __enter__(self):
        if reason := netns.unavailable():
            pytest.skip(reason)
        self._cleanup = contextlib.ExitStack()
        self._cleanup.enter_context(self.aws)
        self._cleanup.callback(setattr, self._dtrain, "enter", [])
        (self._dtrain.folder / ".ssh").mkdir()
        make_key(self._dtrain.folder / ".ssh/id_ed25519")
        self._dtrain.env.update(self.aws.env)
        self._dtrain.enter = self.aws.enter
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def spoil_credentials(self):
        self._dtrain.env["AWS_SECRET_ACCESS_KEY"] = "not/the+secret/0123456789abcdefghijklmno"

    def throttle(self, times):
        self.aws.throttled = times

    def exhaust(self):
        self.aws.room = {}

    def lose_next_create_reply(self):
        self.aws.lost_replies = 1

    def crowd(self):
        self.aws.client("ec2").run_instances(
            ImageId=PYTORCH_IMAGE, InstanceType="m5.large", MinCount=2, MaxCount=2
        )
        self.aws.empty_pages = 2

    def made(self):
        return len(self.aws.instances)

    def alive(self):
        return len(self.aws.alive())
