"""A double of OCI Data Science's jobs, with their mounts, and of OCI Logging's search.

Every signature must verify, and be the very one that Oracle's SDK makes. Every body must pass
through the SDK's models unchanged. The behaviour has not been compared with the live service.
"""

import base64
import email.utils
import hashlib
import json
import re
import secrets
import time
import uuid

from cryptography.hazmat.primitives import serialization

from doubles.cloud import Cloud, Job, from_rfc3339, to_rfc3339
from doubles.google_auth import is_signed, private_key
from doubles.oci_objects import NAMESPACE, ObjectStorage
from doubles.web import Reply
from real.oci_sdk import Mismatch, check_body, sdk, signed_headers

TENANCY, USER = "ocid1.tenancy.oc1..acme", "ocid1.user.oc1..me"
FINGERPRINT = ":".join(["0a"] * 16)
COMPARTMENT, PROJECT = "ocid1.compartment.oc1..birds", "ocid1.datascienceproject.oc1.iad.song"
LOG_GROUP, LOG_COMPARTMENT = "ocid1.loggroup.oc1.iad.runs", "ocid1.compartment.oc1..logs"
SESSION_TOKEN = "eyJhbGciOiJSUzI1NiJ9.e30.c2ln"
STATES = {
    "queued": "ACCEPTED",
    "running": "IN_PROGRESS",
    "stopping": "CANCELING",
    "stopped": "CANCELED",
    "succeeded": "SUCCEEDED",
    "failed": "FAILED",
}
QUERY = (
    r"""search "([^"]+)" \| where source = '\*([\w.]+)\*'"""
    r"(?: and data\.message = '\*([^'*]+)\*')? \| sort by datetime (asc|desc)"
)


def error(status, code, message):
    return Reply(status, {"code": code, "message": message})


def demand(condition, message):
    if not condition:
        raise error(400, "InvalidParameter", message)


def find(condition):
    if not condition:
        raise error(
            404, "NotAuthorizedOrNotFound", "Authorization failed or requested resource not found."
        )


def key_file(form=serialization.PrivateFormat.PKCS8, pass_phrase=None):
    """With the label that the console puts after a key."""
    lock = serialization.NoEncryption()
    if pass_phrase:
        lock = serialization.BestAvailableEncryption(pass_phrase.encode())
    return private_key().private_bytes(serialization.Encoding.PEM, form, lock) + b"OCI_API_KEY"


def node_group(job):
    """A job of one node has the group's settings itself."""
    if "jobNodeConfigurationDetails" not in job:
        return job
    (group,) = job["jobNodeConfigurationDetails"]["jobNodeGroupConfigurationDetailsList"]
    return group


class Oci(Cloud):
    """`definitions` holds what OCI calls jobs, and `jobs` their runs."""

    def __init__(self, folder, code, image_env):
        super().__init__(folder, code, image_env)
        self.definitions = {}
        self.storage = ObjectStorage(self.folder / "buckets", COMPARTMENT)
        self.resources = []  # For the search: a type, an OCID, and the text that finds it.
        self.accepts_credentials = True
        self.largest_result = None  # A search that finds more is refused.
        self.env = {"DTRAIN_OCI_URL": self.endpoint}
        self._answers = {}
        self._signers = {
            f"{TENANCY}/{USER}/{FINGERPRINT}": sdk().Signer(
                TENANCY, USER, FINGERPRINT, None, private_key_content=key_file()
            ),
            f"ST${SESSION_TOKEN}": sdk().auth.signers.SecurityTokenSigner(
                SESSION_TOKEN, private_key()
            ),
        }

    def write_config(self, home):
        (home / ".oci").mkdir(exist_ok=True)
        (home / ".oci/key.pem").write_bytes(key_file())
        (home / ".oci/config").write_text(
            f"[DEFAULT]\nuser={USER}\nfingerprint={FINGERPRINT}\ntenancy={TENANCY}\n"
            "region=us-ashburn-1\nkey_file=~/.oci/key.pem\n"
        )

    def add_foreign_job(self):
        body = {"projectId": PROJECT, "compartmentId": COMPARTMENT, "jobId": self._ocid("job")}
        job = Job(self._ocid("jobrun"), {**body, "freeformTags": {"team": "theirs"}})
        job.is_foreign, job.created = True, job.created + 3600
        self.jobs[job.name] = job

    def admit(self, request):
        if not (self.accepts_credentials and self._is_authentic(request)):
            message = "The required information to complete authentication was incorrect."
            raise error(401, "NotAuthenticated", message)

    def _is_authentic(self, request):
        fields = dict(re.findall(r'(\w+)="([^"]*)"', request.authorization or ""))
        if fields.get("keyId") not in self._signers:
            return False
        date, digest = (
            request.headers["date"],
            base64.b64encode(hashlib.sha256(request.body).digest()),
        )
        target = f"{request.command.lower()} {request.path}"
        lines = [
            f"{name}: {request.headers.get(name, target)}" for name in fields["headers"].split()
        ]
        theirs = signed_headers(
            self._signers[fields["keyId"]],
            request.command,
            self.endpoint + request.path,
            request.body,
            date,
        )
        return (
            is_signed("\n".join(lines), base64.b64decode(fields["signature"]))
            and abs(email.utils.parsedate_to_datetime(date).timestamp() - time.time()) < 300
            and (
                request.command != "POST" or request.headers["x-content-sha256"] == digest.decode()
            )
            and request.authorization == theirs["authorization"]
        )

    def too_many_requests(self):
        return error(429, "TooManyRequests", "Too many requests for the user")

    def routes(self):
        return (
            ("POST /20190101/jobs", self._create_job),
            ("GET /20190101/jobs/([^/]+)", self._get_job),
            ("DELETE /20190101/jobs/([^/]+)", self._delete_job),
            ("POST /20190101/jobRuns", self._create_run),
            ("GET /20190101/jobRuns", self._list),
            ("GET /20190101/jobRuns/([^/]+)", self._get),
            ("POST /20190101/jobRuns/([^/]+)/actions/cancelJobRun", self._cancel),
            ("GET /20200531/logGroups/([^/]+)", self._log_group),
            ("POST /20190909/search", self._search),
            ("POST /20180409/resources", self._search_resources),
            *self.storage.routes(),
        )

    def _ocid(self, kind):
        return f"ocid1.datascience{kind}.oc1.iad.{secrets.token_hex(30)}"

    def _body(self, request, model, service="data_science"):
        body = json.loads(request.body)
        try:
            check_body(service, model, body)
        except Mismatch as mismatch:
            demand(False, str(mismatch))
        return body

    def _once(self, request, model, make):
        body = self._body(request, model)
        find((body["projectId"], body["compartmentId"]) == (PROJECT, COMPARTMENT))
        tags = body.get("freeformTags", {})
        demand(len(tags) <= 10 and all(len(text) <= 256 for text in tags.values()), "Bad tags")
        token = request.headers.get("opc-retry-token", secrets.token_hex())
        demand(len(token) <= 64, "opc-retry-token is too long")
        if token not in self._answers:
            self._answers[token] = body, make(body)
        if self._answers[token][0] != body:
            raise error(409, "InvalidatedRetryToken", "The token was used for another request.")
        return Reply(200, self._answers[token][1])

    def _create_job(self, request):
        def make(body):
            container = node_group(body)["jobEnvironmentConfigurationDetails"]
            size = len("".join(container["entrypoint"] + container["cmd"]).encode())
            demand(size < 2048, "cmd and entrypoint are too long")
            demand(node_group(body).get("replicas", 2) > 1, "A multi-node job has several nodes")
            mounts = body.get("jobStorageMountConfigurationDetailsList", [])
            names = [mount["destinationDirectoryName"] for mount in mounts]
            demand(len(set(names)) == len(names) <= 5, "At most five mounts, of different names")
            demand(all(re.fullmatch(r"[\w-]+", name) for name in names), "Bad directory name")
            self.definitions[ocid := self._ocid("job")] = body
            return {**body, "id": ocid, "lifecycleState": "ACTIVE"}

        return self._once(request, "CreateJobDetails", make)

    def _get_job(self, request, ocid):
        find(ocid in self.definitions)
        return Reply(200, {**self.definitions[ocid], "id": ocid})

    def _search_resources(self, request):
        text = self._body(request, "SearchDetails", "resource_search")["text"]
        found = [one for one in self.resources if text in one[1:]]
        items = [{"resourceType": kind, "identifier": ocid} for kind, ocid, _ in found]
        return Reply(200, {"items": items})

    def _mount(self, run):
        job = self.definitions[run.body["jobId"]]
        for mount in job.get("jobStorageMountConfigurationDetailsList", []):
            if mount["storageType"] == "OBJECT_STORAGE":
                bucket = self.storage.folder / mount["bucket"]
                find(mount["namespace"] == NAMESPACE and bucket.is_dir())
                place = (
                    f"{mount.get('destinationPath', '/mnt')}/{mount['destinationDirectoryName']}"
                )
                run.mounts[place] = bucket / mount.get("prefix", "")
                run.mounts[place].mkdir(parents=True, exist_ok=True)

    def _delete_job(self, request, ocid):
        find(self.definitions.pop(ocid, None))
        return Reply(202)

    def _nodes(self, run):
        group = node_group(self.definitions[run.body["jobId"]])
        container = group["jobEnvironmentConfigurationDetails"]
        image, command = container["image"], container["entrypoint"] + container["cmd"]
        env = {
            **group["jobConfigurationDetails"]["environmentVariables"],
            "JOB_OCID": run.body["jobId"],
            "JOB_RUN_OCID": run.name,
        }
        if "replicas" not in group:
            return [(image, command, env)]
        ranks = range(group["replicas"])
        addresses = run.mounts[self.folder / f"{run.name}.json"] = self.folder / f"{run.name}.json"
        addresses.write_text(
            json.dumps([{"Rank": rank, "IPAddress": f"127.0.0.{rank + 1}"} for rank in ranks])
        )
        env.update(INITIAL_CLUSTER_SIZE=str(len(ranks)), CLUSTER_NODES_METADATA_FILE=str(addresses))
        return [(image, command, {**env, "NODE_RANK": str(rank)}) for rank in ranks]

    def _create_run(self, request):
        def make(body):
            find(body["jobId"] in self.definitions)
            if not self.has_quota:
                raise error(
                    400,
                    "LimitExceeded",
                    "The following service limits were exceeded: ds-gpu-a10-count.",
                )
            run = Job(self._ocid("jobrun"), body)
            self._mount(run)
            reply = self._describe(run)
            self.launch(run, self._nodes(run))
            return reply

        return self.created(self._once(request, "CreateJobRunDetails", make))

    def _describe(self, run):
        reply = {**run.body, "id": run.name, "createdBy": USER, "lifecycleState": STATES[run.phase]}
        reply["timeAccepted"] = to_rfc3339(run.created)
        reply["timeFinished"] = run.ended and to_rfc3339(run.ended)
        reply["lifecycleDetails"] = ""
        if reply["lifecycleState"] == "FAILED" and run.failure:
            reply["lifecycleDetails"] = (
                f"Job run artifact execution failed with exit code {run.failure[1]}."
            )
        elif reply["lifecycleState"] == "FAILED":
            reply["lifecycleDetails"] = "There is currently no capacity for the specified shape."
        return reply

    def _page(self, request, items, limit):
        first = int(request.query.get("page", "at+0=")[3:-1])
        end = first + min(int(request.query.get("limit", 100)), limit)
        return items[first:end], {"opc-next-page": f"at+{end}="} if items[end:] else {}

    def _list(self, request):
        find(request.query["compartmentId"] == COMPARTMENT)
        demand(int(request.query.get("limit", 1)) <= 100, "limit must be at most 100")
        runs = sorted(self.jobs.values(), key=lambda run: -run.created)
        return Reply(
            200,
            *self._page(
                request, [self._describe(self.look_at(run)) for run in runs], self.page_size
            ),
        )

    def _get(self, request, ocid):
        find(ocid in self.jobs)
        return Reply(200, self._describe(self.look_at(self.jobs[ocid])))

    def _cancel(self, request, ocid):
        find(ocid in self.jobs)
        if self.jobs[ocid].phase not in ("queued", "running"):
            raise error(409, "IncorrectState", "The job run cannot be canceled in its state.")
        self.jobs[ocid].cancel()
        return Reply(202)

    def _log_group(self, request, ocid):
        find(ocid == LOG_GROUP)
        return Reply(200, {"id": ocid, "compartmentId": LOG_COMPARTMENT, "displayName": "runs"})

    def _result(self, run, line):
        content = {
            "id": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{run.name} {line.number}")),
            "source": run.name,
            "time": to_rfc3339(line.written),
            "data": json.loads(line.text) if line.text.startswith("{") else {"message": line.text},
            "oracle": {"ingestedtime": to_rfc3339(line.received), "loggroupid": LOG_GROUP},
        }
        return {"data": {"datetime": round(line.written * 1000), "logContent": content}}

    def _search(self, request):
        body = json.loads(request.body)
        start, end = from_rfc3339(body["timeStart"]), from_rfc3339(body["timeEnd"])
        self._body(request, "SearchLogsDetails", "loggingsearch")
        demand(0 < end - start <= 14 * 24 * 3600, "The time range must be within 14 days")
        demand(int(request.query.get("limit", 1)) <= 1000, "limit must be at most 1000")
        demand(query := re.fullmatch(QUERY, body["searchQuery"]), "The query is not understood")
        scope, source, part, order = query.groups()
        find(scope == f"{LOG_COMPARTMENT}/{LOG_GROUP}")
        run = self.jobs[source]
        logging = self.definitions[run.body["jobId"]].get("jobLogConfigurationDetails", {})
        results = [
            self._result(run, line)
            for line in run.arrived_lines()
            if logging.get("enableLogging")
            and start <= line.written < end
            and (part or "") in line.text
        ]
        demand(
            len(results) <= (self.largest_result or len(results)), "The search result is too large"
        )
        # Entries with the same time come in no particular order.
        results.sort(key=lambda one: (one["data"]["datetime"], one["data"]["logContent"]["id"]))
        page, headers = self._page(
            request, results[:: 1 if order == "asc" else -1], self.log_page_size
        )
        return Reply(200, {"results": page, "summary": {"resultCount": len(page)}}, headers)
