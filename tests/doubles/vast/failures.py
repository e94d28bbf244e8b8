"""How an instance that cannot start looks in the listing, as the service's users have recorded it.

Each value holds keywords for add_offer().
"""

OCI_ERROR = (
    "Error response from daemon: failed to create task for container: "
    "OCI runtime create failed: could not apply required modification to OCI specification"
)
GPU_ERROR = "Error: GPU error, unable to start instance."

BROKEN_HOSTS = {
    "error-running": {"fatal_message": OCI_ERROR},
    "error-stopped": {"fatal_message": OCI_ERROR, "after_failure": "stopped"},
    "gpu-error": {"fatal_message": GPU_ERROR},
    "silent-stopped": {"fatal_message": "", "after_failure": "stopped"},
}

# These show only with an image that is among the settings' missing_images.
MISSING_IMAGES = {
    "running": {},
    "stopped": {"after_failure": "stopped"},
    "cur-state-stopped": {
        "after_failure": "cur_state",
        "missing_image_message": "Error response from daemon: manifest unknown",
    },
    "no-repository": {
        "after_failure": "stopped",
        "missing_image_message": "Error response from daemon: pull access denied for {image}, "
        "repository does not exist or may require 'docker login'",
    },
    "containerd": {
        "after_failure": "stopped",
        "missing_image_message": "Error response from daemon: "
        'failed to resolve reference "{image}": {image}: not found',
    },
}
