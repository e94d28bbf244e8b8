from doubles.vertex import PROJECT, REGION, Vertex
from support.rigs.cloud import CloudRig


class Rig(CloudRig):
    two_gpus, missing_bucket = "g2-standard-24", "gs://nowhere/song"

    def __init__(self, dtrain):
        super().__init__(dtrain, Vertex)
        self.flags = ["--provider", "vertex", "--project", PROJECT, "--region", REGION]
        self.order = ["--image", f"{REGION}-docker.pkg.dev/{PROJECT}/jobs/song:1"]

    def crowd(self):
        """The service filters by label, so only other clusters' jobs can fill a page."""
        self.cloud.page_size, self.cloud.log_page_size = 2, 7
        self.cloud.add_foreign_job({"team": "theirs"})
        self.cloud.add_foreign_job({"dtrain": "unrelated"})
        for number in range(4):
            record = {"name": "DTRAIN_SUBMITTED", "value": f"theirs-{number} other-{number}"}
            self.cloud.add_foreign_job({"dtrain": "1"}, [record])

    def forbid_buckets(self):
        self.cloud.storage.may_make_buckets = False

    def lose_result(self, path):
        (found,) = (key for key in self.cloud.storage.objects if key[1].endswith(path))
        del self.cloud.storage.objects[found]
