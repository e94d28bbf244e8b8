/* Each entry is "KIND MODE SIZE NAME" and a NUL, and then so many bytes. The
 * pod.py that reads it is sent with it, so it needs no version. */
#include "coordinator/platforms/kubernetes/kubernetes.h"

#include <string.h>

#include "common/files.h"
#include "coordinator/base/agent_binary.h"

#define CODE_LIMIT GIB

static void add_entry(struct buf *out, const char *kind, uint32_t mode, const char *name,
                      const void *data, size_t size)
{
    buf_printf(out, "%s %u %zu ", kind, mode, size);
    buf_add(out, name, strlen(name) + 1);
    buf_add(out, data, size);
}

static void add_texts(struct buf *out, const char *kind, const struct strings *texts)
{
    for (size_t i = 0; i < texts->count; i++)
        add_entry(out, kind, 0, texts->items[i], "", 0);
}

static int add_code(struct buf *out, const struct bundle *bundle, const Dt__File *file,
                    struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf data = {0};
    bool is_link = file->kind == DT__FILE_KIND__FILE_LINK,
         is_folder = file->kind == DT__FILE_KIND__FILE_FOLDER;
    if (is_link)
        buf_add_text(&data, file->target);
    else if (!is_folder &&
             file_read(path_join(&pool, bundle->folder, file->path), CODE_LIMIT, &data, err) < 0)
        return -1;
    add_entry(out,
              is_link     ? "link"
              : is_folder ? "folder"
                          : "file",
              file->mode, file->path, buf_text(&data), data.len);
    return 0;
}

int package_make(const struct job_plan *plan, struct buf *out, struct dt_err *err)
{
    const struct submission *job = plan->job;
    if (file_list_bytes(&job->bundle->files) > CODE_LIMIT)
        return dt_fail(err, DT_ELIMIT,
                       "leave data out with .dtrainignore, and give it as --data or --mount",
                       "the code is over the limit of 1 GiB");
    EACH_AGENT_BINARY (agent)
        add_entry(out, "agent", 0755, agent->platform, agent->data, agent->size);
    add_texts(out, "argument", &plan->arguments);
    add_texts(out, "variable", &plan->variables);
    for (size_t i = 0; i < job->bundle->files.count; i++)
        if (add_code(out, job->bundle, job->bundle->files.files[i], err) < 0)
            return -1;
    return 0;
}
