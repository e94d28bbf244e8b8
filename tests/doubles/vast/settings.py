"""What a test may change about the service, including each point on which the sources disagree."""

from dataclasses import dataclass, field

DOCUMENTED_RATE_LIMITS = {
    "create": 4.5,
    "destroy": 3.0,
    "show": 2.0,
    "list": 1.0,
    "manage": 1.0,
    "change_bid": 5.5,
    "add_account_key": 1.0,
}


# With slots, assigning to a misspelt setting fails instead of quietly testing the default.
@dataclass(slots=True)
class Settings:
    # The account
    credit: float = 100.0  # Dollars paid in; the ledger's total comes off it.
    credit_field: str = "credit"  # or "balance"
    user_reply_has_api_key: bool = True
    bad_key_status: int = 401  # or 404
    two_factor: bool = False
    two_factor_gates_instance_keys: bool = False
    team_key: bool = False
    account_key_field: str = "key"  # or "public_key"
    account_keys_reach_existing_instances: bool = False

    # Search
    search_needs_key: bool = False
    search_cap: int = 512
    new_search_cap: int = 64  # for /search/asks/
    ignore_filters: bool = False
    search_quota: int = 20000  # Rows that all searches together may return.

    # Create
    repeat_rentals: bool = False  # Whether an offer that is in use can be rented again.
    low_bid_status: int = 200
    low_bid_honours_cancel_unavail: bool = False
    unavailable_status: int = 410  # or 409
    onstart_limit: int = 16384  # or 4096
    missing_images: set = field(default_factory=set)  # These fail to pull on every host.
    bid_capped_at_on_demand: bool = True

    # Listing and state
    v0_listing_retired: bool = True
    page_size: int = 25
    create_lag: int = 0  # Listings that miss a new instance.
    destroy_lag: int = 0  # Listings that still show a destroyed one.
    show_as_array: bool = False
    show_ports_as_numbers: bool = False
    null_ports_until_running: bool = False  # Otherwise the member is absent.
    identity_ports_keyed_by_request: bool = True  # "70000/tcp", or else the real port's number.
    stopped_status: str = "stopped"  # or "exited"
    gone_error: str = "not_found"  # or "no_such_instance"

    # Rate limits
    rate_limits: dict = field(default_factory=dict)  # Threshold by endpoint name.
    rate_limit_unit: str = "interval"  # Seconds between calls, or "per_second".
    rate_limit_shape: str = "detail"  # or "msg" or "text"
    retry_after: int | None = None
