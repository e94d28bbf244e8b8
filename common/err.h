/* Errors: the lowest layer sets the cause and a hint, callers add context, the top prints. */
#pragma once

#include "common/base.h"

/* These travel as RPC status codes, so the numbers (gRPC's) never change. */
enum dt_code {
    DT_OK = 0,
    DT_ECANCELLED = 1,
    DT_EFAILED = 2,
    DT_EINVAL = 3,
    DT_ETIMEOUT = 4,
    DT_ENOTFOUND = 5,
    DT_EEXISTS = 6,
    DT_EDENIED = 7,
    DT_ELIMIT = 8,
    DT_ESTATE = 9,
    DT_EUNSUPPORTED = 12,
    DT_EPROTO = 13,
    DT_EUNAVAILABLE = 14,
    DT_EUSAGE = 100, /* a wrong command line; never sent */
};

struct dt_err {
    enum dt_code code;
    char msg[1024];
    char hint[320];
};

/* `hint` may be NULL. Arguments may point into `err` itself. */
void dt_err_set(struct dt_err *err, enum dt_code code, const char *hint, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* Takes the code and the end of the message from errno. */
void dt_err_set_errno(struct dt_err *err, const char *format, ...) PRINTF_LIKE(2, 3);
/* Puts "context: " before the message, and keeps the code and hint. */
void dt_err_prefix(struct dt_err *err, const char *format, ...) PRINTF_LIKE(2, 3);
void dt_err_hint(struct dt_err *err, const char *format, ...) PRINTF_LIKE(2, 3);
void dt_err_print(const char *program, const struct dt_err *err);

/* True if the same request may succeed on a new connection. */
bool dt_err_is_transient(const struct dt_err *err);

/* The same, as expressions worth -1, for `return dt_fail(...)`. */
#define dt_fail(...) (dt_err_set(__VA_ARGS__), -1)
#define dt_fail_errno(...) (dt_err_set_errno(__VA_ARGS__), -1)
#define dt_wrap(...) (dt_err_prefix(__VA_ARGS__), -1)
