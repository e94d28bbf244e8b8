/* The latest reading of the GPUs. nvidia-smi runs on a thread of its own and only when asked for,
 * because a sick GPU can stall it for good. */
#pragma once

#include "agent/gpu/smi.h"
#include "agent/gpu/xid.h"
#include "agent/worker/login_env.h"

#define ANY_AGE (INT64_MAX / 2)

struct gpu_watch;

struct gpu_watch *gpu_watch_new(struct login_env *login);

/* Copies into `pool` a reading no older than `max_age_ms`. If none comes by the deadline it gives
 * the GPUs last seen, with no figures, and returns false. */
bool gpu_watch_read(struct gpu_watch *watch, int64_t max_age_ms, int64_t deadline,
                    struct pool *pool, struct gpu_list *list);

/* Says what to do about it, and never XID_RESTART_ONCE. After XID_REPLACE that GPU reads as failed
 * for as long as the agent runs. */
enum xid_action gpu_watch_note_xid(struct gpu_watch *watch, const char *uuid, uint32_t xid);
