/* One request to a provider's API, through libcurl, on a connection of its own. */
#pragma once

#include "common/web/request.h"

/* Fails only if no whole reply came; the request may then have taken effect all the same. Never
 * resends, and knows nothing of `follows`, `give` and `take`. */
int http_send(const struct web_request *request, struct web_reply *reply, struct dt_err *err);
/* After the failure `why`: says so, pauses, and returns whether to send it again. */
bool http_back_off(const struct web_reply *reply, int tries_made, bool is_repeatable,
                   const struct dt_err *why);
/* Holds this thread's requests to so many tries, for a caller that has others to ask. 0 lifts it.
 */
void http_limit_tries(int most);
