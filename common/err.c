#include "common/err.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"

/* Formats into a copy, because the arguments may point into `err`. */
static void PRINTF_LIKE(3, 0)
    set_message(struct dt_err *err, const char *cause, const char *format, va_list args)
{
    char text[sizeof err->msg];
    vsnprintf(text, sizeof text, format, args);
    if (*cause) {
        size_t used = strlen(text);
        snprintf(text + used, sizeof text - used, ": %s", cause);
    }
    memcpy(err->msg, text, sizeof text);
}

void dt_err_set(struct dt_err *err, enum dt_code code, const char *hint, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    set_message(err, "", format, args);
    va_end(args);
    err->code = code;
    dt_err_hint(err, "%s", hint ? hint : "");
}

static enum dt_code code_for_errno(int number)
{
    switch (number) {
    case ENOENT:
        return DT_ENOTFOUND;
    case ETIMEDOUT:
        return DT_ETIMEOUT;
    case ENOSPC:
    case EDQUOT:
        return DT_ELIMIT;
    case ECONNREFUSED:
    case ECONNRESET:
    case EHOSTUNREACH:
    case ENETUNREACH:
    case ENOTCONN:
    case EPIPE:
        return DT_EUNAVAILABLE;
    default:
        return DT_EFAILED;
    }
}

void dt_err_set_errno(struct dt_err *err, const char *format, ...)
{
    int number = errno;
    va_list args;
    va_start(args, format);
    set_message(err, strerror(number), format, args);
    va_end(args);
    err->code = code_for_errno(number);
    err->hint[0] = '\0';
}

void dt_err_prefix(struct dt_err *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    set_message(err, err->msg, format, args);
    va_end(args);
}

void dt_err_hint(struct dt_err *err, const char *format, ...)
{
    char text[sizeof err->hint];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    memcpy(err->hint, text, sizeof text);
}

void dt_err_print(const char *program, const struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    fprintf(stderr, "%s: %s\n", program, text_printable(&pool, err->msg));
    if (err->hint[0])
        fprintf(stderr, "  try: %s\n", text_printable(&pool, err->hint));
}

bool dt_err_is_transient(const struct dt_err *err)
{
    return err->code == DT_EUNAVAILABLE || err->code == DT_ETIMEOUT;
}
