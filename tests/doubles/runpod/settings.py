"""What a test may change about the service, including each point that nobody has confirmed."""

from dataclasses import dataclass, field


# With slots, assigning to a misspelt setting fails instead of quietly testing the default.
@dataclass(slots=True)
class Settings:
    has_credit: bool = True
    key_is_read_only: bool = False
    page_size: int | None = 1000  # None: the older service, which has no pages.
    short_pages: bool = False  # Every other page is empty.
    missing_images: set = field(default_factory=set)  # These fail to pull on every host.
    # Whether pods of one data centre reach each other's public ports. Read as each pod starts.
    neighbours_can_dial: bool = True
    edit_resets_pod: bool = True
    pod_key_works_at: set = field(default_factory=lambda: {"rest", "graphql"})


@dataclass(slots=True, eq=False)
class Stock:
    """One type of GPU in one data centre, and how its hosts behave."""

    data_centre: str = "EU-RO-1"
    gpu_id: str = "NVIDIA GeForce RTX 4090"
    name: str = "RTX 4090"
    memory: int = 24
    price: float = 0.69  # for one GPU
    free: int = 64  # GPUs
    most_in_a_pod: int = 8
    cuda: str = "13.0"
    listed_when_sold_out: bool = False  # as the catalogue is no reservation
    closed_to_account: bool = False
    placed_in: str | None = None  # another data centre than was asked for
    placed_late: bool = False  # The reply to a create names no data centre yet.
    held: bool = False  # Its pods go on pulling their image until they are released.
    start_error: str | None = None  # The host logs this, and the container never starts.
    image_lacks: tuple = ("/usr/sbin/sshd",)  # until apt-get installs them
    apt_fails: bool = False
