/* What dtrain sets up in a pod, and keeps in its name and variables. RunPod can read all of it. */
#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "common/web/url.h"
#include "coordinator/machine/bootstrap.h"
#include "coordinator/machine/label.h"
#include "coordinator/machine/shell.h"
#include "coordinator/machine/watchdog.h"
#include "coordinator/providers/runpod/runpod.h"

#define STATE_FOLDER REMOTE_NODES_FOLDER "/runpod"
#define VOLUME "/workspace"
#define SHELTERING_MS MINUTES(10)

/* The 1 is the version. The name is too short for a slot, and its owner may change it. */
#define SLOT_VARIABLE "DTRAIN_SLOT1"
#define OFFER_VARIABLE "DTRAIN_OFFER1" /* ID:DATA_CENTRE:GPU:VRAM:PRICE, each escaped */
#define REQUIREMENTS_VARIABLE "DTRAIN_WANT1"
#define BOOT_VARIABLE "DTRAIN_BOOT1"

/* The script is in a variable and in base64, so that nothing on the way reads its quotes. A command
 * that ended would be started again for ever, and bill all the while. The file is
 * hidden, or after a restart it would pass for one that the job has written. */
#define START_COMMAND                                                                              \
    "echo \"$" BOOT_VARIABLE "\" | base64 -d >/.dtrain-boot && exec sh /.dtrain-boot; "            \
    "while :; do sleep 60; done"

/* An SSH login lacks the image's PATH and the like. */
#define BEFORE_START "if [ -f .dtrain-pod/environment ]; then . ./.dtrain-pod/environment; fi"

extern const char runpod_boot_script[], runpod_release_script[];

static char *pod_name(struct pool *pool, const char *cluster, uint32_t index)
{
    return pool_printf(pool, LABEL_PREFIX ":%s:%u", cluster, index);
}

static struct strings agent_flags(struct pool *pool)
{
    struct strings flags = {0};
    STRINGS_ADD(pool, &flags, "--login-env", "--port", pool_printf(pool, "%d", RUNPOD_CALL_PORT),
                "--stream-port", pool_printf(pool, "%d", RUNPOD_STREAM_PORT));
    return flags;
}

static char *boot_script(struct pool *pool, const char *public_key, const struct slot *slot)
{
    struct strings flags = agent_flags(pool);
    const char *release =
        pool_printf(pool, "api=%s name=%s\n%s", text_shell_quote(pool, runpod_origin(pool)),
                    text_shell_quote(pool, pod_name(pool, slot->cluster, slot->index)),
                    script_without_comments(pool, runpod_release_script));
    const char *watchdog =
        watchdog_boot_commands(pool, STATE_FOLDER, strings_join(pool, &flags, " "), slot);
    return pool_printf(pool,
                       "volume=" VOLUME " state=" STATE_FOLDER " agent=" REMOTE_AGENT_PATH
                       " key=%s\n"
                       "print_release() {\ncat <<'RELEASE'\n%sRELEASE\n}\n"
                       "start_watchdog() (\n%s)\n%s",
                       text_shell_quote(pool, public_key), release, watchdog,
                       script_without_comments(pool, runpod_boot_script));
}

static void add_variables(struct pool *pool, cJSON *env, const char *script,
                          const struct offer *offer, const struct slot *slot)
{
    json_add_text(env, SLOT_VARIABLE, label_write(pool, *slot, false));
    json_add_text(env, OFFER_VARIABLE,
                  pool_printf(pool, "%s:%s:%s:%.0f:%.6f", url_escape(pool, offer->id, ""),
                              url_escape(pool, offer->region, ""),
                              url_escape(pool, offer->gpu_name, ""), offer->vram_gb,
                              offer->price_per_hour));
    json_add_text(env, REQUIREMENTS_VARIABLE, requirements_encode(pool, &slot->successor));
    json_add_text(env, BOOT_VARIABLE, text_base64(pool, script, strlen(script)));
    json_add_text(env, "RUNPOD_POD_USER", "0"); /* whichever user the image names */
    /* Otherwise `--setup "pip install ..."` is refused by the Python of current PyTorch images. */
    json_add_text(env, "PIP_BREAK_SYSTEM_PACKAGES", "1");
}

/* Fields of their own came later than this, which every version of the service takes. */
static void add_start_command(cJSON *request)
{
    AUTO(json_free) cJSON *command = cJSON_CreateObject();
    json_add_texts(command, "entrypoint", &(struct strings){(char *[]){"/bin/sh", "-c"}, 2});
    json_add_texts(command, "cmd", &(struct strings){(char *[]){START_COMMAND}, 1});
    char *text = cJSON_PrintUnformatted(command);
    json_add_text(request, "args", text);
    cJSON_free(text);
}

void runpod_furnish(cJSON *request, const char *public_key, const struct offer *offer,
                    const struct slot *slot)
{
    static const int ports[] = {RUNPOD_SSH_PORT, RUNPOD_CALL_PORT, RUNPOD_STREAM_PORT};
    AUTO(pool_free) struct pool pool = {0};
    json_add_text(request, "name", pod_name(&pool, slot->cluster, slot->index));
    /* A script may fill its workspace or ~/.cache, so each disk has the size that was asked for. */
    json_add_number(request, "disk", offer->disk_gb);
    cJSON *volume = json_add_object(json_add_object(request, "mounts"), "persistent");
    json_add_number(volume, "size", offer->disk_gb);
    json_add_text(volume, "path", VOLUME);
    cJSON *exposed = cJSON_AddArrayToObject(request, "ports");
    for (size_t i = 0; i < COUNT_OF(ports); i++)
        json_add_text(exposed, NULL, pool_printf(&pool, "%d/tcp", ports[i]));
    cJSON_AddTrueToObject(request, "startSsh"); /* puts the account's keys in PUBLIC_KEY */
    add_start_command(request);
    add_variables(&pool, json_add_object(request, "env"), boot_script(&pool, public_key, slot),
                  offer, slot);
}

int runpod_shelter_results(const struct machine *machine, struct dt_err *err)
{
    AUTO(captured_free) struct captured result = {0};
    if (shell_run(machine, &(size_t){0}, "cd; sh " STATE_FOLDER "/shelter", NULL, 0, SHELTERING_MS,
                  &result, err) < 0)
        return -1;
    return result.exit_code ? shell_explain(&result.errors, err) : 0;
}

static void read_offer(struct pool *pool, const char *kept, struct offer *terms)
{
    char *rest = pool_string(pool, kept);
    const char *fields[5];
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const char *field = text_split(&rest, ':');
        if (!field || !(fields[i] = url_unescape(pool, field, false)))
            return;
    }
    terms->id = fields[0];
    runpod_locate(pool, fields[1], terms);
    terms->gpu_name = fields[2];
    if (!parse_decimal(fields[3], &terms->vram_gb))
        terms->vram_gb = NAN;
    if (!parse_decimal(fields[4], &terms->price_per_hour))
        terms->price_per_hour = NAN;
}

void runpod_read_furnishing(struct pool *pool, const cJSON *pod, struct machine *machine)
{
    const cJSON *env = json_get(pod, "env");
    machine->agent_path = REMOTE_AGENT_PATH;
    machine->state_folder = STATE_FOLDER;
    machine->before_start = BEFORE_START;
    machine->agent_flags = agent_flags(pool);
    label_read(pool, json_text(env, SLOT_VARIABLE, ""), machine);
    if (!machine->cluster)
        return;
    machine->terms.region = "unknown"; /* offers' regions are compared with it */
    read_offer(pool, json_text(env, OFFER_VARIABLE, ""), &machine->terms);
    machine->successor = requirements_decode(pool, json_text(env, REQUIREMENTS_VARIABLE, ""));
    const char *mark =
        text_after(json_text(pod, "name", ""),
                   pool_printf(pool, "%s:", pod_name(pool, machine->cluster, machine->index)));
    label_read_mark(pool, mark ? mark : "", machine);
}
