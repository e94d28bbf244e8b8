#include "tests/fuzz/scripted_link.h"

struct scripted_link {
    struct link link;
    struct trial *trial;
};

static int admit(struct link *link, int64_t deadline, struct dt_err *err)
{
    (void)link, (void)deadline, (void)err;
    return 0;
}

static int drop_frame(struct link *link, const void *frame, size_t size, int64_t deadline,
                      struct dt_err *err)
{
    (void)link, (void)deadline, (void)err;
    REQUIRE(frame && size > 0 && size <= LINK_FRAME_LIMIT);
    return 0;
}

static int give_frame(struct link *link, struct buf *frame, int64_t deadline, struct dt_err *err)
{
    (void)deadline;
    struct trial *trial = ((struct scripted_link *)link)->trial;
    if (!has_part(trial))
        return dt_fail(err, DT_ECANCELLED, NULL, "the input has no more frames");
    struct part part = next_part(trial);
    if (link_check_size(link, part.size, err) < 0)
        return -1;
    frame->len = 0;
    buf_add(frame, part.data, part.size);
    return 0;
}

static void do_nothing(struct link *link)
{
    (void)link;
}

struct link *scripted_link_new(struct trial *trial)
{
    static const struct link_ops ops = {admit, drop_frame, give_frame, do_nothing, do_nothing};
    struct scripted_link *scripted = POOL_NEW(trial->pool, struct scripted_link, 1);
    *scripted = (struct scripted_link){
        {.ops = &ops, .role = ROLE_MEMBER, .fd = -1, .frame_limit = LINK_FRAME_LIMIT}, trial};
    return &scripted->link;
}
