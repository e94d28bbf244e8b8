/* How the agent answers over SSH, where banners and start-up files print what they like: in one
 * line that starts with a marker. */
#pragma once

#include "proto/message.h"

#define REPLY_MARKER "dtrain-reply:"

/* The first word after the marker. */
#define REPLY_ENROLMENT "enrolment" /* then the message, in base64 */
#define REPLY_OUTDATED "outdated"
#define REPLY_NOT_RUNNING "not-running"
#define REPLY_DONE "done"
#define REPLY_RELAY "relay" /* all that follows the line comes from the agent's port */

/* In the state folder of a node that chose its workspace, for a shell to find it with no agent. */
#define WORKSPACE_PATH_FILE "workspace-path"

/* Names a build of the agent. */
char *build_id(struct pool *pool, const void *executable, size_t size);
/* `builds` has commas between them. */
bool build_is_among(const char *build, const char *builds);

void reply_print(const char *text);
void enrolment_print(const Dt__Enrolment *enrolment);

/* The rest of the first complete marked line, in `pool`, or NULL. */
char *reply_find(struct pool *pool, const struct buf *output);
int enrolment_check(const Dt__Enrolment *enrolment, struct dt_err *err); /* which may be NULL */
Dt__Enrolment *enrolment_parse(struct pool *pool, const char *reply, struct dt_err *err);
