"""What the rigs of Vertex AI and OCI share."""

import pytest

from real import netns

OF_THE_IMAGE = (
    "PATH",
    "PYTHON",
    "CUDA_",
    "ASAN_",
    "UBSAN_",
    "TSAN_",
    "AWS_",
    "STORAGE_",
    "GOOGLE_",
)


class CloudRig:
    """The laptop's project folder stands for the image's /code, and its Python for the image's."""

    def __init__(self, dtrain, double):
        if reason := netns.unavailable():
            pytest.skip(reason)

        def image_env():
            return {
                name: text for name, text in dtrain.env.items() if name.startswith(OF_THE_IMAGE)
            }

        self.cloud = double(dtrain.folder / "cloud", dtrain.project, image_env)
        dtrain.env.update(self.cloud.env)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.cloud.__exit__(*exception)

    def spoil_credentials(self):
        self.cloud.accepts_credentials = False

    def throttle(self, times):
        self.cloud.throttled = times

    def exhaust(self):
        self.cloud.has_capacity = False

    def lose_next_create_reply(self):
        self.cloud.lost_replies = 1

    def made(self):
        return len(self.cloud.own_jobs())

    def alive(self):
        return sum(job.is_alive for job in self.cloud.own_jobs())
