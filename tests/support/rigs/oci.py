from doubles.oci import COMPARTMENT, LOG_GROUP, PROJECT, Oci
from support.rigs.cloud import CloudRig


class Rig(CloudRig):
    two_gpus, missing_bucket = "VM.GPU.A10.2", "oci://nowhere@acme/song"

    def __init__(self, dtrain):
        super().__init__(dtrain, Oci)
        self.cloud.write_config(dtrain.folder)
        self.flags = ["--provider", "oci", "--project", PROJECT, "--compartment", COMPARTMENT]
        self.order = ["--image", "iad.ocir.io/acme/song:1"]
        self.order += ["--log-group", LOG_GROUP]

    def crowd(self):
        self.cloud.page_size, self.cloud.log_page_size = 2, 7
        for _ in range(5):
            self.cloud.add_foreign_job()

    def forbid_buckets(self):
        self.cloud.storage.is_allowed = False

    def lose_result(self, path):
        (found,) = self.cloud.storage.folder.glob(f"*/*/{path}")
        found.unlink()
