"""A double of Vertex AI's custom jobs and of Cloud Logging's entries:list.

Every request and reply must fit Google's discovery documents. The behaviour follows Google's pages,
and has not been compared with the live service. It restarts no replica. What a job writes below
/gcs reaches its bucket when the job ends.
"""

import functools
import json
import re
import secrets

from cryptography.hazmat.primitives import serialization

from doubles.cloud import Cloud, Job, from_rfc3339, to_rfc3339
from doubles.gcs import Gcs
from doubles.google_auth import EMAIL, private_key
from doubles.vertex_schema import Method, Mismatch, check_schema, expect
from doubles.web import Reply
from support.middlebox import free_ports

PROJECT, PROJECT_NUMBER, REGION = "birdsong-1", "123456789012", "europe-west4"
STATES = {
    "queued": "PENDING",
    "running": "RUNNING",
    "stopping": "CANCELLING",
    "stopped": "CANCELLED",
    "succeeded": "SUCCEEDED",
    "failed": "FAILED",
}
NEVER_ON_DEMAND = r"a3-highgpu-[124]g|a3-ultragpu-8g|a4-highgpu-8g"


def error(code, status, message):
    return Reply(code, {"error": {"code": code, "message": message, "status": status}})


def expand(text, variables):
    """As Kubernetes does."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda found: "$" if found[0] == "$$" else variables.get(found[1], found[0]),
        text,
    )


def check_job(body):
    """What the documents say only in words."""
    expect(len(body["displayName"]) <= 128, "The display name is too long.")
    for key, value in body.get("labels", {}).items():
        expect(
            re.fullmatch(r"[a-z][a-z0-9_-]{0,63}=[a-z0-9_-]{0,64}", f"{key}={value}"), "Bad label."
        )
    pools = body["jobSpec"]["workerPoolSpecs"]
    expect(pools[0]["replicaCount"] == "1", "Replica count for master worker pool should be 1.")
    scheduling = body["jobSpec"]["scheduling"]
    if scheduling["strategy"] == "FLEX_START":
        expect(int(scheduling.get("timeout", "0s")[:-1]) <= 7 * 24 * 3600, "Over 7 days.")
        accelerator = pools[0]["machineSpec"].get("acceleratorType", "")
        expect(re.search("L4|A100|H100|H200|B200", accelerator), "Flex-start has no such GPU.")
    for pool in pools:
        machine = pool["machineSpec"]
        is_on_demand = scheduling["strategy"] == "STANDARD" and "reservationAffinity" not in machine
        expect(
            not (is_on_demand and re.fullmatch(NEVER_ON_DEMAND, machine["machineType"])),
            "The machine type is not supported on demand.",
        )
        variables = pool["containerSpec"].get("env", [])
        expect(int(pool["replicaCount"]) > 0 and pool["machineSpec"]["machineType"], "Empty pool.")
        expect(len(variables) <= 100, "Too many environment variables.")
        # To proto3, an empty string is one that is not set.
        expect(all(one["value"] for one in variables), "env.value: Required field is not set.")


def matches(term, entry):
    """The part of Logging's query language that has comparisons, and brackets around OR."""
    if term.startswith("("):
        return any(matches(one, entry) for one in term[1:-1].split(" OR "))
    found = re.fullmatch(r'([\w.]+)(>=|=|:)"([^"\\]*)"', term)
    expect(found, f"Unparseable filter: {term}")
    value = functools.reduce(lambda node, key: (node or {}).get(key), found[1].split("."), entry)
    if found[2] == ">=":
        return from_rfc3339(value) >= from_rfc3339(found[3])
    return value == found[3] if found[2] == "=" else found[3].lower() in (value or "").lower()


class Storage(Gcs):
    """With the project's own buckets, which can be listed and made."""

    def __init__(self, folder):
        super().__init__(folder)
        self.own = {}
        self.may_make_buckets = True

    def _respond(self, request):
        if request.route != "/storage/v1/b":
            return super()._respond(request)
        if request.query["project"] != PROJECT or not self.may_make_buckets:
            return error(403, "PERMISSION_DENIED", "No storage.buckets.list access to the project.")
        if request.command == "GET":
            names = sorted(name for name in self.own if name.startswith(request.query["prefix"]))
            return Reply(200, {"items": [self.own[name] for name in names]} if names else {})
        bucket = json.loads(request.body)
        check_schema("storage.v1", "Bucket", bucket)
        self.own[bucket["name"]] = bucket
        self.buckets.add(bucket["name"])
        return Reply(200, bucket)


class Vertex(Cloud):
    ends_with_lead = True

    def __init__(self, folder, code, image_env):
        super().__init__(folder, code, image_env)
        self.storage = Storage(self.folder / "storage")
        self.tokens = self.storage.tokens
        self.may_act_as = True
        self.accepts_credentials = True
        self.listing_lag = 0  # So many listings, once there is a job, do not show it yet.
        self._cursors = {}
        self.credentials = self.folder / "service-account.json"
        key = private_key().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        account = {"client_email": EMAIL, "private_key": key.decode(), "project_id": PROJECT}
        account.update(type="service_account", token_uri=f"{self.endpoint}/token")
        self.credentials.write_text(json.dumps(account))
        self.env = {
            "DTRAIN_VERTEX_URL": self.endpoint,
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.credentials),
            **self.storage.env,
        }

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self.storage.close()

    def unmount(self, job):
        """Like Cloud Storage FUSE, it makes an object for each folder too."""
        for path in job.mounts["/gcs"].glob("*/**/*"):
            bucket, name = str(path.relative_to(job.mounts["/gcs"])).split("/", 1)
            if path.is_dir():
                self.storage.put(bucket, f"{name}/", b"")
            else:
                self.storage.put(bucket, name, path.read_bytes())

    def add_foreign_job(self, labels, env=()):
        container = {"imageUri": "theirs", "env": list(env)}
        spec = {"workerPoolSpecs": [{"replicaCount": "1", "containerSpec": container}]}
        job = Job(self._new_id(), {"displayName": "theirs", "labels": labels, "jobSpec": spec})
        job.is_foreign, job.created = True, job.created + 3600
        self.jobs[job.name] = job

    def admit(self, request):
        if request.route == "/token":
            return self.tokens.grant(request)
        token = (request.authorization or "").removeprefix("Bearer ")
        if not (self.accepts_credentials and self.tokens.is_valid(token)):
            raise error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")

    def too_many_requests(self):
        message = "Quota exceeded for quota metric 'Requests' and limit 'Requests per minute'."
        return error(429, "RESOURCE_EXHAUSTED", message)

    def routes(self):
        jobs = "aiplatform.v1", "projects.locations.customJobs"
        for (api, resource), verb, answer in (
            (jobs, "create", self._create),
            (jobs, "list", self._list),
            (jobs, "get", self._get),
            (jobs, "cancel", self._cancel),
            (("logging.v2", "entries"), "list", self._entries),
        ):
            method = Method(api, f"{resource}.{verb}")
            yield method.route, functools.partial(self._call, method, answer)

    def _call(self, method, answer, request, project=PROJECT, region=REGION, *name):
        if project != PROJECT:
            return error(
                403, "PERMISSION_DENIED", f"Permission denied on resource project {project}."
            )
        if region != REGION:
            return error(400, "INVALID_ARGUMENT", "The location doesn't match the endpoint.")
        if name and name[0] not in self.jobs:
            return error(404, "NOT_FOUND", "The CustomJob does not exist.")
        try:
            body = json.loads(request.body) if request.body else None
            method.check_request(request.query, body)
            reply = answer(self.jobs[name[0]] if name else body or request.query)
        except Mismatch as mismatch:
            return error(400, "INVALID_ARGUMENT", str(mismatch))
        method.check_reply(reply)
        return Reply(200, reply)

    def _new_id(self):
        return str(10**18 + secrets.randbelow(10**18))

    def _describe(self, job):
        name = f"projects/{PROJECT_NUMBER}/locations/{REGION}/customJobs/{job.name}"
        state = f"JOB_STATE_{STATES[job.phase]}"
        reply = {**job.body, "name": name, "state": state, "createTime": to_rfc3339(job.created)}
        if state == "JOB_STATE_CANCELLED":
            reply["error"] = {"code": 1, "message": "CANCELED"}
        elif state == "JOB_STATE_FAILED" and job.failure:
            node, code = job.failure
            message = f"The replica {self._task(node)} exited with a non-zero status of {code}."
            reply["error"] = {"code": 3, "message": message}
        elif state == "JOB_STATE_FAILED":
            message = (
                f"Resources are insufficient in region: {REGION}. Please try a different region."
            )
            reply["error"] = {"code": 8, "message": message}
        return reply

    def _task(self, node):
        return f"workerpool{min(node, 1)}-{max(node - 1, 0)}"

    def _replicas(self, job):
        pools = job.body["jobSpec"]["workerPoolSpecs"]
        port = 2222 if self.isolates else free_ports(1)[0]
        cluster = {
            f"workerpool{number}": [f"localhost:{port}"] * int(pool["replicaCount"])
            for number, pool in enumerate(pools)
        }
        for (kind, hosts), pool in zip(cluster.items(), pools, strict=True):
            container = pool["containerSpec"]
            for index in range(len(hosts)):
                spec = {
                    "cluster": cluster,
                    "environment": "cloud",
                    "task": {"type": kind, "index": index},
                }
                env = {"CLUSTER_SPEC": json.dumps(spec), "CLOUD_ML_JOB_ID": job.name}
                if output := job.body["jobSpec"].get("baseOutputDirectory"):
                    env["AIP_MODEL_DIR"] = f"{output['outputUriPrefix']}/model/"
                    env["AIP_CHECKPOINT_DIR"] = f"{output['outputUriPrefix']}/checkpoints/"
                for variable in container.get("env", []):
                    env[variable["name"]] = expand(variable["value"], env)
                words = [expand(word, env) for word in container["command"] + container["args"]]
                yield container["imageUri"], words, env

    def _create(self, body):
        check_job(body)
        if not self.has_quota:
            metric = "aiplatform.googleapis.com/custom_model_training_nvidia_t4_gpus"
            message = f"The following quota metrics exceed quota limits: {metric}"
            raise error(429, "RESOURCE_EXHAUSTED", message)
        if (account := body["jobSpec"].get("serviceAccount")) and not self.may_act_as:
            expect(False, f"You do not have permission to act as service_account: {account}.")
        job = Job(self._new_id(), body)
        job.mounts["/gcs"] = self.folder / job.name / "gcs"
        for bucket in self.storage.buckets:
            (job.mounts["/gcs"] / bucket).mkdir(parents=True)
        reply = self._describe(job)
        self.launch(job, self._replicas(job))
        return self.created(reply)

    def _get(self, job):
        return self._describe(self.look_at(job))

    def _cancel(self, job):
        if job.phase not in ("queued", "running"):
            message = f"The CustomJob is in state {STATES[job.phase]} and cannot be canceled."
            raise error(400, "FAILED_PRECONDITION", message)
        job.cancel()
        return {}

    def _page(self, key, items, asked, limit):
        """A token is good only with the same other parameters."""
        others = {name: value for name, value in asked.items() if name != "pageToken"}
        if asked.get("pageToken"):
            first_asked, items = self._cursors[asked["pageToken"]]
            expect(first_asked == others, "The page token does not fit the request.")
        size = min(int(asked.get("pageSize", 50)), limit)
        if key == "entries" and len(items) > size and not asked.get("pageToken"):
            size = 0  # A search that has run out of time gives a token alone.
        reply = {key: items[:size]} if items[:size] else {}
        if items[size:]:
            reply["nextPageToken"] = f"{secrets.token_hex(8)}+/="
            self._cursors[reply["nextPageToken"]] = others, items[size:]
        return reply

    def _list(self, query):
        found = re.fullmatch(r'labels\.([\w-]+)(?::\*|="?([\w-]+)"?)', query["filter"])
        expect(found, "The filter is not understood.")
        jobs = sorted(self.jobs.values(), key=lambda job: -job.created)
        if jobs and self.listing_lag:
            self.listing_lag -= 1
            jobs = jobs[1:]
        chosen = [
            self._get(job)
            for job in jobs
            if found[1] in job.body["labels"] and found[2] in (None, job.body["labels"][found[1]])
        ]
        return self._page("customJobs", chosen, query, self.page_size)

    def _entry(self, job, line):
        labels = {"job_id": job.name, "project_id": PROJECT, "task_name": self._task(line.node)}
        entry = {
            "insertId": f"{line.number:012}",
            "logName": f"projects/{PROJECT}/logs/{labels['task_name']}",
            "resource": {"type": "ml_job", "labels": labels},
            "timestamp": to_rfc3339(line.written),
            "receiveTimestamp": to_rfc3339(line.received),
        }
        if line.text.startswith("{"):
            return {**entry, "jsonPayload": json.loads(line.text)}
        if line.number % 3:
            return {**entry, "jsonPayload": {"levelname": "INFO", "message": f"{line.text}\n"}}
        return {**entry, "textPayload": line.text}

    def _entries(self, body):
        expect(body["resourceNames"] == [f"projects/{PROJECT}"], "Unknown resource.")
        expect(body["orderBy"] in ("timestamp asc", "timestamp desc"), "Bad order.")
        entries = [
            self._entry(job, line) for job in self.jobs.values() for line in job.arrived_lines()
        ]
        for term in body["filter"].split(" AND "):
            entries = [entry for entry in entries if matches(term, entry)]
        if body["orderBy"].endswith("desc"):
            entries.reverse()
        return self._page("entries", entries, body, self.log_page_size)
