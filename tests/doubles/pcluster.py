"""A stand-in for AWS's `pcluster`. Run as a program, it answers from a state file.

tests/real/pcluster_judge.py holds its calls and replies to the official package.
"""

import json
import subprocess
import sys
from pathlib import Path

WHEN = "2026-01-02T03:04:05.000Z"
STACK = "arn:aws:cloudformation:us-east-1:123456789012:stack/name/id"
HEAD_WAIT = "HeadNodeWaitCondition20260102030405"
PAGE = 4


class FakePcluster:
    """Puts the program in `folder`. A cluster moves on a step each time that it is described."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._folder.mkdir()
        self._file = self._folder / "state.json"
        self._file.write_text(json.dumps({"clusters": {}, "calls": [], "faults": {}}))
        program = self._folder / "pcluster"
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" "{self._file}" "$@"\n')
        program.chmod(0o755)

    @property
    def state(self):
        return json.loads(self._file.read_text())

    def set(self, **settings):
        """`address` is the head's. `failure` is CloudFormation's reason for failing all changes.

        `faults` maps an operation to its next refusal, or to "lost", which still takes effect.
        """
        self._file.write_text(json.dumps({**self.state, **settings}))

    def calls(self, operation):
        return [call for call in self.state["calls"] if call["argv"][0] == operation]

    def judge(self, python):
        judge = Path(__file__).parents[1] / "real/pcluster_judge.py"
        env = {"HOME": str(self._folder), "AWS_EC2_METADATA_DISABLED": "true"}
        env["AWS_ENDPOINT_URL"] = "http://127.0.0.1:1"
        done = subprocess.run(
            [python, "-I", judge, self._file], env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


class Refusal(Exception):
    pass


class Call:
    def __init__(self, state, argv):
        self.state = state
        words = [part for word in argv[1:] for part in self._split(word)]
        self.flags = dict(zip(words[::2], words[1::2], strict=True))
        self.name = self.flags["--cluster-name"]
        self.key = f"{self.flags['--region']}/{self.name}"
        self.address = state.get("address", "192.0.2.7")

    @staticmethod
    def _split(word):
        return word.split("=", 1) if word.startswith("--") else [word]

    @property
    def cluster(self):
        if self.key not in self.state["clusters"]:
            raise Refusal(
                f"Cluster '{self.name}' does not exist or belongs to an incompatible "
                "ParallelCluster major version."
            )
        return self.state["clusters"][self.key]

    def create_cluster(self):
        if self.key in self.state["clusters"]:
            raise Refusal(f"Bad Request: Cluster {self.name} already exists.")
        self.state["clusters"][self.key] = {"events": []}
        return self._begin("CREATE")

    def delete_cluster(self):
        return self._begin("DELETE")

    def describe_cluster(self):
        self._advance()
        summary = self._summary()
        summary["cloudFormationStackStatus"] = summary.pop("cloudformationStackStatus")
        status = summary["clusterStatus"]
        if status == "CREATE_FAILED":
            reason = "Failed to create the cluster."
            summary["failures"] = [
                {"failureCode": "ClusterCreationFailure", "failureReason": reason}
            ]
        if status == "CREATE_COMPLETE":
            summary["headNode"] = {
                "instanceId": "i-0123456789abcdef0",
                "instanceType": "t3.large",
                "launchTime": WHEN,
                "privateIpAddress": "192.0.2.200",
                "publicIpAddress": self.address,
                "state": "running",
            }
        return {
            **summary,
            "creationTime": WHEN,
            "lastUpdatedTime": WHEN,
            "clusterConfiguration": {"url": "NOT_AVAILABLE"},
            "computeFleetStatus": "RUNNING" if status == "CREATE_COMPLETE" else "UNKNOWN",
            "tags": [],
        }

    def get_cluster_stack_events(self):
        start = int(self.flags.get("--next-token", 0))
        events = self.cluster["events"][::-1]
        more = {"nextToken": str(start + PAGE)} if events[start + PAGE :] else {}
        return {"events": events[start : start + PAGE], **more}

    def ssh(self):
        assert self.cluster and self.flags["--dryrun"] == "true"
        return {"command": f"ssh {self.state.get('user', 'ubuntu')}@{self.address} "}

    def _begin(self, change):
        self.cluster.update(status=f"{change}_IN_PROGRESS", looks=0)
        for resource in (self.name, "HeadNode"):
            self._note(resource, self.cluster["status"])
        return {"cluster": self._summary()}

    def _advance(self):
        cluster = self.cluster
        change, _, stage = cluster["status"].partition("_")
        cluster["looks"] += 1
        if stage != "IN_PROGRESS" or cluster["looks"] == 1:
            return
        if failure := self.state.get("failure"):
            cluster["status"] = f"{change}_FAILED"
            self._note("HeadNode", cluster["status"], failure)
            for number in range(PAGE if change == "CREATE" else 0):
                self._note(f"Role{number}", cluster["status"], "Resource creation cancelled")
        elif change == "DELETE":
            del self.state["clusters"][self.key]
        elif cluster["looks"] == 2:
            self._note("HeadNode", "CREATE_COMPLETE")
            self._note(HEAD_WAIT, "CREATE_IN_PROGRESS")
        else:
            cluster["status"] = "CREATE_COMPLETE"
            self._note(HEAD_WAIT, "CREATE_COMPLETE")

    def _note(self, resource, status, reason=None):
        events = self.cluster["events"]
        event = {
            "stackId": STACK,
            "stackName": self.name,
            "eventId": str(len(events)),
            "timestamp": WHEN,
            "logicalResourceId": resource,
            "physicalResourceId": "",
            "resourceType": "AWS::EC2::Instance",
            "resourceStatus": status,
        }
        events.append({**event, **({"resourceStatusReason": reason} if reason else {})})

    def _summary(self):
        return {
            "clusterName": self.name,
            "region": self.flags["--region"],
            "version": "3.16.1",
            "cloudformationStackArn": STACK,
            "cloudformationStackStatus": self.cluster["status"],
            "clusterStatus": self.cluster["status"],
        }


def main(state_file, argv):
    state = json.loads(state_file.read_text())
    call, fault = Call(state, argv), state["faults"].pop(argv[0], None)
    reply, has_failed = fault, bool(fault)
    try:
        if not fault or fault == "lost":
            reply = getattr(call, argv[0].replace("-", "_"))()
        if fault == "lost":
            raise Refusal("Read timeout on endpoint URL")
    except Refusal as refusal:
        reply, has_failed = {"message": str(refusal)}, True
    record = {"argv": argv, "reply": reply, "has_failed": has_failed}
    if path := call.flags.get("--cluster-configuration"):
        record["config"] = Path(path).read_bytes().decode()
    state["calls"].append(record)
    state_file.write_text(json.dumps(state))
    if "--query" in call.flags and not has_failed:
        import jmespath

        reply = jmespath.search(call.flags["--query"], reply)
    print(json.dumps(reply, indent=2))
    return has_failed


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
