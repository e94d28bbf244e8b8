/* The ray provider's table, and what it does to a job that is there. */
#include "coordinator/platforms/ray/ray.h"
#include "coordinator/machine/bootstrap.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/machine/ssh_address.h"
#include "coordinator/results/output_folder.h"

#define NOTE_LIMIT (16 * MIB)

static enum platform_state state_from(const char *word)
{
    static const char *const words[] = {"PENDING", "RUNNING", "", "SUCCEEDED", "FAILED", "STOPPED"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (*word && text_equal(words[i], word))
            return (enum platform_state)i;
    return PLATFORM_QUEUED;
}

/* Its `detail` is the node that its driver runs on, or NULL. */
static struct platform_job read_job(struct pool *pool, const cJSON *json)
{
    const cJSON *metadata = json_get(json, "metadata");
    struct platform_job job = {
        json_copy_text(pool, json, "submission_id"),
        json_copy_text(pool, metadata, "dtrain_cluster"),
        .native_state = pool_string(pool, json_text(json, "status", "")),
        .nodes = (int64_t)MIN(MAX(json_number(metadata, "dtrain_nodes", 0), 0), INT32_MAX),
        .submitted_s = (int64_t)MIN(MAX(json_number(json, "start_time", 0), 0), 1e15) / 1000,
        .store = *json_text(metadata, "dtrain_store", "")
                     ? json_copy_text(pool, metadata, "dtrain_store")
                     : NULL,
        .detail = json_copy_text(pool, json, "driver_node_id"),
    };
    job.handle = job.id;
    job.is_bare = !job.nodes;
    job.state = state_from(job.native_state);
    const char *message = json_text(json, "message", ""),
               *log = strstr(message, ", last available logs");
    if (job.state == PLATFORM_FAILED) {
        double code = json_number(json, "driver_exit_code", 0);
        job.exit_code = code > 0 && code < 256 ? (int)code : 0;
        job.reason = pool_copy(pool, message, log ? (size_t)(log - message) : strlen(message));
    }
    return job;
}

static int add_to_note(void *note, const char *data, size_t size, struct dt_err *err)
{
    if (((struct buf *)note)->len > NOTE_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL, "the driver's report is over the limit of 16 MiB");
    buf_add(note, data, size);
    return 0;
}

static char *own_file(struct pool *pool, const struct platform_job *job, const char *name)
{
    return pool_printf(pool, "dtrain/%s/%s", job->id, name);
}

/* What our driver has written. One that it has not is empty. */
static int read_note(struct platform *platform, const struct platform_job *job, const char *name,
                     struct buf *note, struct dt_err *err)
{
    if (!job->detail || job->is_bare)
        return 0;
    int result = ray_read_file(platform, job->detail, own_file(platform->pool, job, name),
                               (struct ray_sink){add_to_note, .context = note}, err);
    return result < 0 && err->code != DT_ENOTFOUND ? -1 : 0;
}

/* To Ray a job runs as soon as its driver does, even if that has no nodes. */
static void look_for_waiting(struct platform *platform, struct platform_job *job)
{
    AUTO(buf_free) struct buf note = {0};
    if (job->state != PLATFORM_RUNNING ||
        read_note(platform, job, "waiting", &note, &(struct dt_err){0}) < 0 || !note.len)
        return;
    job->state = PLATFORM_QUEUED;
    job->reason = pool_string(platform->pool, buf_text(&note));
}

static int ray_list(struct platform *platform, struct platform_jobs *out, struct dt_err *err)
{
    AUTO(json_free) cJSON *json = NULL;
    if (ray_call(platform, "GET", "/api/jobs/", (struct ray_body){0}, &json, err) < 0)
        return -1;
    if (!cJSON_IsArray(json))
        return dt_fail(err, DT_EPROTO, NULL, "%s does not answer as Ray does",
                       platform->target.address);
    const cJSON *item;
    cJSON_ArrayForEach (item, json) {
        struct platform_job job = read_job(platform->pool, item);
        /* Whoever can submit may choose the id, and it names the folder of the results. */
        if (!job.id || !job.cluster || !text_is_name(job.id, 64))
            continue;
        look_for_waiting(platform, &job);
        POOL_APPEND(platform->pool, out->items, out->count, job);
    }
    return 0;
}

static int ask_about(struct platform *platform, const struct platform_job *job,
                     struct platform_job *out, struct dt_err *err)
{
    AUTO(json_free) cJSON *json = NULL;
    if (ray_call(platform, "GET", pool_printf(platform->pool, "/api/jobs/%s", job->id),
                 (struct ray_body){0}, &json, err) < 0)
        return -1;
    *out = read_job(platform->pool, json);
    out->id = job->id;
    return 0;
}

static int ray_poll(struct platform *platform, const struct platform_job *job,
                    struct platform_job *out, struct dt_err *err)
{
    if (ask_about(platform, job, out, err) < 0)
        return -1;
    look_for_waiting(platform, out);
    return 0;
}

static int feed(void *reading, const char *data, size_t size, struct dt_err *err)
{
    (void)err;
    log_reading_feed(reading, data, size);
    return 0;
}

static int ray_read_log(struct platform *platform, const struct platform_job *job,
                        struct log_reading *reading, struct dt_err *err)
{
    AUTO(buf_free) struct buf status = {0};
    struct platform_job now = *job;
    if (!now.detail && ask_about(platform, job, &now, err) < 0)
        return -1;
    if (!now.detail)
        return 0;
    if (reading->only_status) {
        int result = read_note(platform, &now, "status", &status, err);
        reading->take(reading->context, buf_text(&status), status.len);
        return result;
    }
    if (ray_read_file(platform, now.detail,
                      pool_printf(platform->pool, "job-driver-%s.log", job->id),
                      (struct ray_sink){feed, reading, reading->offset}, err) < 0)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    if (job->state >= PLATFORM_SUCCEEDED && reading->state.len) {
        log_reading_feed(reading, "\n", 1);
        reading->offset--;
    }
    return 0;
}

static int ray_cancel(struct platform *platform, const struct platform_job *job, struct dt_err *err)
{
    return ray_call(platform, "POST", pool_printf(platform->pool, "/api/jobs/%s/stop", job->id),
                    (struct ray_body){.data = ""}, NULL, err);
}

static int write_piece(void *fd, const char *data, size_t size, struct dt_err *err)
{
    return io_write_all(*(int *)fd, data, size, NEVER) < 0
               ? dt_fail_errno(err, "cannot write the results")
               : 0;
}

static int unpack_results(const char *download, const char *folder, const char *job_id,
                          size_t *files, uint64_t *bytes, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(output_folder_flush) struct output_folder output = {0};
    const char *draft = path_join(&pool, folder, OUTPUT_FOLDER_DRAFT);
    if (output_folder_open(&output, &pool, folder, job_id, err) < 0 ||
        path_remove(draft, err) < 0 || folder_make(draft, 0777, err) < 0 ||
        ray_unpack(download, NULL, draft, files, bytes, err) < 0)
        return -1;
    return output_folder_take(&output, draft, err);
}

static int ray_fetch(struct platform *platform, const struct platform_job *job, const char *path,
                     const char *folder, size_t *files, uint64_t *bytes, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    struct platform_job now;
    if (job->is_bare)
        return dt_fail(err, DT_EUNSUPPORTED,
                       "a bucket as RunConfig's storage_path, or scp from the head",
                       "Ray's API does not serve the files that a script writes");
    if (ask_about(platform, job, &now, err) < 0)
        return -1;
    if (now.state < PLATFORM_SUCCEEDED || !now.detail)
        return dt_fail(err, DT_EUNSUPPORTED, "`dtrain wait` or `dtrain stop` first",
                       "at Ray the results are gathered only when the job ends");
    const char *download = path_join(pool, folder, ".results.tar.download");
    if (output_folder_make(folder, err) < 0)
        return -1;
    AUTO(io_close)
    int fd = open(download, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return dt_fail_errno(err, "cannot write %s", download);
    char *only = path ? pool_string(pool, text_after(path, "./") ? path + 2 : path) : NULL;
    while (only && text_ends_with(only, "/"))
        only[strlen(only) - 1] = '\0';
    int result = ray_read_file(platform, now.detail, own_file(pool, job, "results.tar"),
                               (struct ray_sink){write_piece, .context = &fd}, err);
    if (result < 0 && err->code == DT_ENOTFOUND)
        dt_err_set(err, DT_EUNSUPPORTED, NULL, "the job's driver ended without gathering results");
    if (result == 0)
        result = only ? ray_unpack(download, only, folder, files, bytes, err)
                      : unpack_results(download, folder, job->id, files, bytes, err);
    unlink(download);
    if (result == 0 && path && !*files)
        return dt_fail(err, DT_ENOTFOUND, NULL, "the results have no file at %s", path);
    return result;
}

static const char *ray_head(struct platform *platform, struct machine *out, struct dt_err *err)
{
    *out = (struct machine){.id = platform->target.host,
                            .ssh_key = platform->target.ssh_key,
                            .agent_path = REMOTE_AGENT_PATH};
    out->state_folder =
        pool_printf(platform->pool, REMOTE_NODES_FOLDER "/%s@ray", platform->cluster);
    if (!out->id)
        dt_err_set(err, DT_EUSAGE, "--host USER@HEAD, or `ray attach CLUSTER.yaml`",
                   "Ray's API has no shell, and the head's SSH address is not known");
    return !out->id || ssh_address_read(platform->pool, out, err) < 0 ? NULL : ".";
}

const struct platform_ops ray_platform = {
    .name = "ray",
    .settings = "host ssh-key shared address setup force-setup gpus cpus",
    .poll_ms = SECONDS(1),
    .console = "`dtrain ssh` for the head, and from there the node's address",
    .open = ray_open,
    .submit = ray_submit,
    .list = ray_list,
    .poll = ray_poll,
    .read_log = ray_read_log,
    .cancel = ray_cancel,
    .fetch = ray_fetch,
    .head = ray_head,
};
