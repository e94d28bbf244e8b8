"""Rate limits, counted for each endpoint and caller."""

import time

from doubles.vast.auth import SEARCHES
from doubles.vast.wire import Reply, error, too_frequent

SECONDS_A_DAY = 86400


def search_quota_exceeded():
    """The daily quota's 429, which no amount of retrying gets past."""
    midnight = (int(time.time()) // SECONDS_A_DAY + 1) * SECONDS_A_DAY
    body = error(429, "search_quota_exceeded", "Daily search quota exceeded").body
    return Reply(429, body, {"X-RateLimit-Reset": midnight})


class Limits:
    def __init__(self, settings):
        self._settings = settings
        self._last_admitted = {}
        self._searches = 0

    def refusal(self, request):
        """The 429 that this request earns, or None."""
        settings = self._settings
        if threshold := settings.rate_limits.get(request.endpoint):
            gap = {"interval": threshold, "per_second": 1 / threshold}[settings.rate_limit_unit]
            caller = (request.endpoint, request.key, request.source)
            if request.time - self._last_admitted.get(caller, float("-inf")) < gap:
                return too_frequent(settings.rate_limit_shape, threshold, settings.retry_after)
            self._last_admitted[caller] = request.time
        if request.endpoint in SEARCHES:
            self._searches += 1
            if settings.search_quota is not None and self._searches > settings.search_quota:
                return search_quota_exceeded()
        return None
