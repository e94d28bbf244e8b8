#include "agent/logs/mask.h"

#include <string.h>

#define HIDDEN "***"

/* The length of the longest secret at `at`, 0 for none, or -1 if more input must decide. */
static ptrdiff_t secret_at(const struct mask *mask, const char *at, size_t left, bool more_follows)
{
    size_t longest = 0;
    for (size_t i = 0; i < mask->secret_count; i++) {
        size_t length = strlen(mask->secrets[i]);
        if (memcmp(at, mask->secrets[i], MIN(length, left)) != 0)
            continue;
        if (length <= left)
            longest = MAX(longest, length);
        else if (more_follows)
            return -1;
    }
    return (ptrdiff_t)longest;
}

static void release(struct mask *mask, bool more_follows, struct buf *out)
{
    bool starts_a_secret[256] = {false};
    for (size_t i = 0; i < mask->secret_count; i++)
        starts_a_secret[(uint8_t)mask->secrets[i][0]] = true;
    const char *data = buf_text(&mask->held);
    size_t copied = 0, at = 0, size = mask->held.len;
    while (at < size) {
        ptrdiff_t length = 0;
        if (starts_a_secret[(uint8_t)data[at]])
            length = secret_at(mask, data + at, size - at, more_follows);
        if (length < 0)
            break;
        if (length == 0) {
            at++;
            continue;
        }
        buf_add(out, data + copied, at - copied);
        buf_add_text(out, HIDDEN);
        copied = at += (size_t)length;
    }
    buf_add(out, data + copied, at - copied);
    buf_drop_front(&mask->held, at);
}

void mask_feed(struct mask *mask, const char *data, size_t size, struct buf *out)
{
    buf_add(mask->secret_count ? &mask->held : out, data, size);
    if (mask->secret_count)
        release(mask, true, out);
}

void mask_finish(struct mask *mask, struct buf *out)
{
    release(mask, false, out);
    buf_free(&mask->held);
}
