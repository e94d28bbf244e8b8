/* An authenticated, encrypted connection that carries whole frames.
 *
 * One thread may send while another receives. After any failure, a timeout included, a link is
 * good only for link_free(). */
#pragma once

#include "common/buf.h"
#include "common/err.h"

#define LINK_FRAME_LIMIT (4 * MIB)

/* What the other end has proved. Bits, so that a method can admit several. */
enum role {
    ROLE_OWNER = 1,
    ROLE_MEMBER = 2,    /* of the job */
    ROLE_CHECKER = 4,   /* a member of a check */
    ROLE_READER = 8,    /* of the data */
    ROLE_ENROLLER = 16, /* has the token that the agent was started with */
    ROLE_ON_ROSTER = 32 /* of the job, member or not */
};

struct link;

struct link_ops {
    /* On the accepting side only: completes the handshake, or prepares the first receive to. */
    int (*admit)(struct link *, int64_t deadline, struct dt_err *);
    int (*send)(struct link *, const void *frame, size_t size, int64_t deadline, struct dt_err *);
    /* Replaces the contents of `frame`. */
    int (*receive)(struct link *, struct buf *frame, int64_t deadline, struct dt_err *);
    /* From any thread: makes every send and receive fail, now and later. */
    void (*abort)(struct link *);
    void (*destroy)(struct link *);
};

struct link {
    const struct link_ops *ops;
    enum role role;     /* set on the accepting side */
    int fd;             /* -1 where nng owns the socket */
    bool both_have_aes; /* set by the greeting */
    size_t frame_limit; /* the largest that will be received */
};

static inline void link_free(struct link **link)
{
    if (*link)
        (*link)->ops->destroy(*link);
    *link = NULL;
}

static inline int link_check_size(const struct link *link, size_t size, struct dt_err *err)
{
    if (size == 0 || size > link->frame_limit)
        return dt_fail(err, DT_EPROTO, NULL, "a frame of %zu bytes is outside the limit of %zu",
                       size, link->frame_limit);
    return 0;
}
