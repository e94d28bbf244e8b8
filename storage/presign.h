/* Version 4 signed URLs, which AWS and Google make alike but for the last step. */
#pragma once

#include "common/web/url.h"

#define LONGEST_SIGNED_S ((int64_t)7 * 24 * 3600)
#define BACKDATED_S 60 /* our clock may be ahead */

struct presigning {
    const char *method;
    const char *url;      /* with an escaped path, and no query */
    struct strings query; /* "name=value", escaped */
    const char *brand;    /* "Amz" or "Goog" */
    const char *algorithm, *signer;
    const char *scope;      /* what follows the date */
    struct strings headers; /* "Name: value", all of which the request must then carry */
};

struct presigned {
    const char *url; /* all but the signature, which goes at its end */
    const char *text, *date;
};

int presign(struct pool *pool, struct presigning request, struct presigned *out,
            struct dt_err *err);
