/* What dtrain sets up inside an instance. The host's owner can read all of it. */
#include <string.h>

#include "common/text.h"
#include "coordinator/machine/bootstrap.h"
#include "coordinator/machine/label.h"
#include "coordinator/machine/watchdog.h"
#include "coordinator/providers/vast/vast.h"

#define STATE_FOLDER REMOTE_NODES_FOLDER "/vast"
#define ENVIRONMENT_FILE STATE_FOLDER "/container-environment"
#define AGENT_FLAGS "--login-env", "--port", VAST_CALL_PORT, "--stream-port", VAST_STREAM_PORT
/* Numbered from 0, as one variable may be limited to 256 characters. The 1 is the version. */
#define REQUIREMENTS_VARIABLE "DTRAIN_WANT1_%zu"
#define REQUIREMENTS_PIECE 200

/* vast.ai's own images keep PyTorch in an environment that their entrypoint activates, and an
 * instance with SSH runs no entrypoint. The script that activates it is for bash alone. */
#define ACTIVATE_PYTHON                                                                            \
    "venv=/venv/${ACTIVE_VENV:-main}/bin\n"                                                        \
    "if [ -x \"$venv/python\" ]; then\n"                                                           \
    "PATH=$venv:$PATH\n"                                                                           \
    "[ -z \"$BASH\" ] || . \"$venv/activate\"\n"                                                   \
    "fi >/dev/null 2>&1\n"

/* Runs at every start of the container, and alone sees the container's variables. */
#define ONSTART                                                                                    \
    "export HOME=/root SHELL=$(command -v bash || echo /bin/sh)\n"                                 \
    "cd\n"                                                                                         \
    "touch .no_auto_tmux\n" ACTIVATE_PYTHON "(\n"                                                  \
    "umask 077\n"                                                                                  \
    "dir=" STATE_FOLDER " keys=.ssh/authorized_keys saved=" ENVIRONMENT_FILE " key='%s'\n"         \
    "mkdir -p .ssh $dir\n"                                                                         \
    "grep -qsF \"$key\" $keys || printf '\\n%%s\\n' \"$key\" >>$keys\n"                            \
    "chown 0:0 . .ssh $keys\n"                                                                     \
    "chmod go-w . .ssh $keys\n"                                                                    \
    "env | grep -E '^(CONTAINER_(ID|API_KEY)|PUBLIC_IPADDR|VAST_TCP_PORT_[0-9]+)=' "               \
    ">$dir/instance.v1\n"                                                                          \
    "%s"                                                                                           \
    "env -u CONTAINER_API_KEY sh -c 'export -p' >$saved.new\n"                                     \
    "mv $saved.new $saved\n"                                                                       \
    ")\n"                                                                                          \
    "unset CONTAINER_API_KEY\n"                                                                    \
    "%s"
#define ONSTART_LIMIT 4048

/* How a machine ends its own billing, with the key that can change it alone. The key stays out of
 * command lines. It is left out if it could not work, which the agent reports. With `mark` it
 * adds to its label, as a listing does not tell its own stop from a lost bid. */
#define RELEASE                                                                                    \
    "rm -f $dir/release $dir/mark\n"                                                               \
    "if [ -n \"$CONTAINER_API_KEY\" ] && { command -v curl || command -v python3; } >/dev/null; "  \
    "then\n"                                                                                       \
    "cat >$dir/release <<'END'\n"                                                                  \
    ". /root/" STATE_FOLDER "/instance.v1\n"                                                       \
    "export CONTAINER_API_KEY url=%s$CONTAINER_ID/ verb=PUT body='{\"state\":\"stopped\"}'\n"      \
    "[ \"$1\" = destroy ] && verb=DELETE body={}\n"                                                \
    "[ \"$1\" = mark ] && body='{\"label\":\"%s:'$2'\"}' || sync\n"                                \
    "echo \"header = \\\"Authorization: Bearer $CONTAINER_API_KEY\\\"\" | "                        \
    "curl -fsS -m 30 -K - -X $verb -H 'Content-Type: application/json' -d \"$body\" \"$url\" || "  \
    "python3 -c 'from os import environ as e; from urllib.request import *; "                      \
    "urlopen(Request(e[\"url\"], e[\"body\"].encode(), {\"Content-Type\": \"application/json\", "  \
    "\"Authorization\": \"Bearer \" + e[\"CONTAINER_API_KEY\"]}, method=e[\"verb\"]), "            \
    "timeout=20)'\n"                                                                               \
    "END\n"                                                                                        \
    "echo 'sh /root/" STATE_FOLDER "/release mark $1' >$dir/mark\n"                                \
    "fi\n"

/* An SSH login lacks the image's PATH and the like, and may come before onstart has finished. */
#define BEFORE_START                                                                               \
    "for try in 1 2 3 4 5 6 7 8 9; do [ -f " ENVIRONMENT_FILE " ] || sleep 1; done; "              \
    "if [ -f " ENVIRONMENT_FILE " ]; then . ./" ENVIRONMENT_FILE "; fi"

void vast_furnish(cJSON *request, const char *public_key, const struct slot *slot)
{
    AUTO(pool_free) struct pool pool = {0};
    cJSON *env = json_add_object(request, "env");
    json_add_text(env, "-p " VAST_CALL_PORT ":" VAST_CALL_PORT, "1");
    json_add_text(env, "-p " VAST_STREAM_PORT ":" VAST_STREAM_PORT, "1");
    const char *encoded = requirements_encode(&pool, &slot->successor);
    for (size_t i = 0; i * REQUIREMENTS_PIECE < strlen(encoded); i++)
        json_add_text(
            env, pool_printf(&pool, REQUIREMENTS_VARIABLE, i),
            pool_printf(&pool, "%.*s", REQUIREMENTS_PIECE, encoded + i * REQUIREMENTS_PIECE));
    /* Otherwise `--setup "pip install ..."` is refused by the Python of current PyTorch images. */
    json_add_text(env, "PIP_BREAK_SYSTEM_PACKAGES", "1");

    struct strings flags = {0};
    STRINGS_ADD(&pool, &flags, AGENT_FLAGS);
    const char *release =
        pool_printf(&pool, RELEASE, text_shell_quote(&pool, vast_url(&pool, "/api/v0/instances/")),
                    label_write(&pool, *slot, true));
    const char *watchdog =
        watchdog_boot_commands(&pool, STATE_FOLDER, strings_join(&pool, &flags, " "), slot);
    const char *onstart = pool_printf(&pool, ONSTART, public_key, release, watchdog);
    /* The key is attached through the API as well, so a very long one can do without this. */
    if (strlen(onstart) >= ONSTART_LIMIT)
        onstart = pool_printf(&pool, ONSTART, "", release, watchdog);
    json_add_text(request, "onstart", onstart);
}

void vast_describe_agent(struct pool *pool, struct machine *machine)
{
    machine->agent_path = REMOTE_AGENT_PATH;
    machine->state_folder = STATE_FOLDER;
    machine->before_start = BEFORE_START;
    STRINGS_ADD(pool, &machine->agent_flags, AGENT_FLAGS);
}

static const char *find_variable(const cJSON *row, const char *wanted)
{
    const cJSON *pair;
    cJSON_ArrayForEach (pair, json_get(row, "extra_env")) {
        const char *name = cJSON_GetStringValue(cJSON_GetArrayItem(pair, 0));
        if (name && text_equal(name, wanted))
            return cJSON_GetStringValue(cJSON_GetArrayItem(pair, 1));
    }
    return NULL;
}

struct requirements vast_read_successor(struct pool *pool, const cJSON *row)
{
    struct strings pieces = {0};
    for (const char *piece;
         (piece = find_variable(row, pool_printf(pool, REQUIREMENTS_VARIABLE, pieces.count)));)
        strings_add(pool, &pieces, piece);
    return requirements_decode(pool, strings_join(pool, &pieces, ""));
}
