"""Which key may make which call."""

import secrets

from doubles.vast.wire import Refusal

KEYLESS = {"gpu_names", "log_file"}
SEARCHES = {"search", "new_search"}
ALLOWED_TO_INSTANCE_KEYS = {"show", "manage", "destroy"}


class Auth:
    def __init__(self, market):
        self.api_key = secrets.token_hex(32)
        self._market = market
        self._session_is_valid = {}

    def new_session_key(self):
        key = secrets.token_hex(32)
        self._session_is_valid[key] = True
        return key

    def expire_session_keys(self):
        self._session_is_valid = dict.fromkeys(self._session_is_valid, False)

    def check(self, request, target_id):
        settings = self._market.settings
        if request.endpoint in KEYLESS:
            return
        if request.endpoint in SEARCHES and not settings.search_needs_key:
            return
        if request.key in self._session_is_valid:
            if not self._session_is_valid[request.key]:
                raise Refusal(404, "auth_error", "Session expired. Please log in again.")
            return
        if request.key == self.api_key:
            gated = request.endpoint not in ("two_factor_login", *SEARCHES)
        else:
            self._check_instance_key(request, target_id)
            gated = settings.two_factor_gates_instance_keys
        if gated and settings.two_factor:
            raise Refusal(401, "auth_error", "This call needs Two Factor Authentication.")

    def _check_instance_key(self, request, target_id):
        owner = next((one for one in self._market.live() if one.api_key == request.key), None)
        if not owner:
            raise Refusal(self._market.settings.bad_key_status, "auth_error", "Invalid user key")
        if request.endpoint == "list":  # The whole account's, by one live test.
            return
        if request.endpoint not in ALLOWED_TO_INSTANCE_KEYS or target_id != owner.id:
            raise Refusal(401, "auth_error", "This key may act on its own instance only.")
