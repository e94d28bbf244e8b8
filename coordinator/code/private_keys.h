/* Finding a private key in a file's contents, however it is wrapped. */
#pragma once

#include "common/buf.h"

bool private_key_is_in_text(const char *text);
/* As DER, or within the first MiB of an archive or a compressed file. */
bool private_key_is_in_bytes(const struct buf *bytes);
