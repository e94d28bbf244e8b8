#include "agent/gpu/xid.h"

static const struct known_xid {
    uint32_t xid;
    enum xid_action action;
    const char *meaning;
} known[] = {
    {8, XID_RESTART, NULL},
    {13, XID_RESTART, "a graphics engine exception"},
    {31, XID_RESTART, "a memory page fault"},
    {32, XID_RESTART, NULL},
    {46, XID_REPLACE, NULL},
    {48, XID_REPLACE, "a double-bit ECC error"},
    {62, XID_REPLACE, NULL},
    {64, XID_REPLACE, "bad memory could not be retired"},
    {68, XID_RESTART, NULL},
    {69, XID_RESTART, NULL},
    {74, XID_REPLACE, "an NVLink error"},
    {79, XID_REPLACE, "it has fallen off the bus"},
    {94, XID_RESTART, "a contained memory error"},
    {95, XID_REPLACE, "an uncontained memory error"},
    /* The catalogue asks for a reset, but NVIDIA's own device plugin ignores it. */
    {109, XID_RESTART_ONCE, "a context switch timed out"},
    {110, XID_REPLACE, NULL},
    {119, XID_REPLACE, "its firmware does not answer"},
    {120, XID_REPLACE, "a firmware error"},
    {140, XID_REPLACE, "an unrecovered ECC error"},
    {143, XID_REPLACE, NULL},
};

static struct known_xid find(uint32_t xid)
{
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].xid == xid)
            return known[i];
    return (struct known_xid){xid, XID_LOG, NULL};
}

enum xid_action xid_action(uint32_t xid)
{
    return find(xid).action;
}

char *xid_describe(struct pool *pool, uint32_t xid)
{
    const char *meaning = find(xid).meaning;
    return meaning ? pool_printf(pool, "Xid %u (%s)", xid, meaning)
                   : pool_printf(pool, "Xid %u", xid);
}
