"""Rate limits, counted for each endpoint and caller."""

import time

from doubles.vast.auth import SEARCHES
from doubles.vast.wire import Reply, error, too_frequent

SECONDS_A_DAY = 86400


def search_quota_exceeded(shape="error", returns_at=None):
    """The daily quota's 429, which no amount of retrying gets past."""
    midnight = (int(time.time()) // SECONDS_A_DAY + 1) * SECONDS_A_DAY
    text = "Daily search row quota exhausted"
    bodies = {"error": error(429, "search_quota_exceeded", text).body, "detail": {"detail": text}}
    return Reply(429, bodies.get(shape, text), {"X-RateLimit-Reset": returns_at or midnight})


class Limits:
    def __init__(self, settings):
        self._settings = settings
        self._last_admitted = {}
        self.rows_found = 0

    def refusal(self, request):
        """The 429 that this request earns, or None."""
        settings = self._settings
        if threshold := settings.rate_limits.get(request.endpoint):
            gap = {"interval": threshold, "per_second": 1 / threshold}[settings.rate_limit_unit]
            caller = (request.endpoint, request.key, request.source)
            if request.time - self._last_admitted.get(caller, float("-inf")) < gap:
                return too_frequent(settings.rate_limit_shape, threshold, settings.retry_after)
            self._last_admitted[caller] = request.time
        if request.endpoint in SEARCHES and self.rows_found >= settings.search_quota:
            return search_quota_exceeded()
        return None
