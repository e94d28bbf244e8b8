#include "coordinator/cli/ray_cluster.h"

#include <string.h>
#include <unistd.h>

#include "common/text.h"
#include "coordinator/cluster/shell.h"
#include "coordinator/interrupt.h"
#include "coordinator/ui/say.h"

#define STEP_PATIENCE_MS MINUTES(60)
/* As `ray up` does, where the image has no Ray. */
#define INSTALL_RAY                                                                                \
    "python3 -c 'import ray' 2>/dev/null || python3 -m pip install 'ray[default,train]'"
#define MAKE_FOLDER                                                                                \
    "cd; to=%s; { mkdir -p \"$to\" && [ -w \"$to\" ]; } 2>/dev/null || "                           \
    "{ [ ! -e \"$to\" ] && sudo -n install -d -o \"$(id -u)\" \"$to\"; }; "

enum {
    OUTPUT_SHOWN = 600
};

static int check_mount(struct pool *pool, const struct provider_ops *provider, const char *local,
                       struct dt_err *err)
{
    if (access(local, R_OK) < 0)
        return dt_fail_errno(err, "file_mounts: %s", local);
    struct strings keys = provider->account_keys(pool);
    if (!keys.count)
        return 0;
    const char *patterns = strings_join(pool, &keys, "\n");
    char *search[] = {"grep", "-RlF", "-f", "/dev/stdin", "--", (char *)local, NULL};
    AUTO(captured_free) struct captured found = {0};
    if (spawn_capture(search, patterns, strlen(patterns), STEP_PATIENCE_MS, &found, err) < 0)
        return -1;
    if (!found.output.len)
        return 0;
    return dt_fail(
        err, DT_EINVAL, "leave it out; after `dtrain aws setup` the nodes have a role",
        "file_mounts: %s holds your account's key, which must not reach a rented machine",
        text_split(&(char *){buf_text(&found.output)}, '\n'));
}

int ray_cluster_adopt(struct args *args, struct ray_file *file, struct dt_err *err)
{
    if (args->provider && !text_equal(args->provider, "aws"))
        return dt_fail(err, DT_EUSAGE, "--provider aws", "-f takes a Ray cluster file for AWS");
    const struct provider_ops *provider = provider_find(args->provider = "aws", err);
    if (ray_file_read(&args->pool, args->file, file, err) < 0)
        return -1;
    for (size_t i = 0; i < file->mount_count; i++)
        if (check_mount(&args->pool, provider, file->mounts[i].local, err) < 0)
            return dt_wrap(err, "%s", args->file);
    for (size_t i = 0; i < file->notes.count; i++)
        say("%s: %s", args->file, file->notes.items[i]);
    struct want *want = &args->want;
    const struct want *read = &file->want;
    struct strings *words = &args->operands.words;
    bool has_type = want->gpu_name || want->gpus || want->vram_gb > 0;
    for (size_t i = 0; i < words->count; i++)
        has_type |= !strchr(words->items[i], '=');
    strings_add_all(&args->pool, words, read->names.items + has_type, read->names.count - has_type);
    want->count = want->count < 0 ? read->count : want->count;
    want->region = want->region ? want->region : read->region;
    want->image = want->image ? want->image : read->image;
    want->ssh_key = want->ssh_key ? want->ssh_key : read->ssh_key;
    want->disk_gb = want->disk_gb > 0 ? want->disk_gb : read->disk_gb;
    want->bid = want->bid > 0 ? want->bid : read->bid;
    want->spot |= read->spot;
    args->wait = true;
    strings_add(&args->pool, &file->commands, INSTALL_RAY);
    return 0;
}

struct step {
    const char *feeder; /* a command here whose output the script reads, or NULL */
    const char *script;
};

static int take_step(struct node *node, void *context, struct dt_err *err)
{
    const struct step *step = context;
    AUTO(pool_free) struct pool pool = {0};
    struct strings argv = {0};
    if (step->feeder)
        STRINGS_ADD(&pool, &argv, "/bin/sh", "-c",
                    pool_printf(&pool, "{ %s || kill $$; } | \"$@\"", step->feeder), "sh");
    for (char **word = shell_command(&pool, &node->machine, 0, step->script); *word; word++)
        strings_add(&pool, &argv, *word);
    AUTO(captured_free) struct captured result = {0};
    if (spawn_capture(argv.items, NULL, 0, STEP_PATIENCE_MS, &result, err) < 0)
        return -1;
    if (result.exit_code == 0)
        return 0;
    const char *said = text_trim(buf_text(result.output.len ? &result.output : &result.errors));
    return dt_fail(err, DT_EFAILED, "mend the file, and rent again", "it exited with code %d%s%s",
                   result.exit_code, *said ? ": " : "",
                   said + strlen(said) - MIN(strlen(said), OUTPUT_SHOWN));
}

static struct step copying(struct pool *pool, const struct ray_file *file, struct ray_mount mount)
{
    const char *local = text_shell_quote(pool, path_absolute(pool, mount.local));
    const char *at_home = text_equal(mount.remote, "~") ? "" : text_after(mount.remote, "~/");
    const char *remote = *mount.remote == '/'
                             ? mount.remote
                             : path_join(pool, ".", at_home ? at_home : mount.remote);
    struct stat info;
    if (stat(mount.local, &info) == 0 && !S_ISDIR(info.st_mode)) {
        const char *name = path_base(text_ends_with(remote, "/") ? mount.local : remote);
        const char *folder = text_ends_with(remote, "/") ? remote : path_parent(pool, remote);
        return (struct step){pool_printf(pool, "cat %s", local),
                             pool_printf(pool,
                                         MAKE_FOLDER "to=$to/%s; cat >\"$to\" && chmod %o \"$to\"",
                                         text_shell_quote(pool, folder),
                                         text_shell_quote(pool, name), info.st_mode & 0777)};
    }
    struct strings tar = {0};
    STRINGS_ADD(pool, &tar, "tar", "-C", local, "-cf", "-");
    for (size_t i = 0; i < file->excluded.count; i++)
        STRINGS_ADD(pool, &tar, "--exclude", text_shell_quote(pool, file->excluded.items[i]));
    strings_add(pool, &tar, ".");
    return (struct step){strings_join(pool, &tar, " "),
                         pool_printf(pool, MAKE_FOLDER "tar -C \"$to\" --no-overwrite-dir -xf -",
                                     text_shell_quote(pool, remote))};
}

static int take_everywhere(struct nodes nodes, struct step step, struct dt_err *err)
{
    nodes_each(nodes, take_step, &step);
    return nodes_report(nodes, err) < 0 ? -1 : interrupt_pause(0, err);
}

int ray_cluster_prepare(const struct ray_file *file, struct renter *renter, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    struct pool *pool = &cluster->pool;
    struct nodes added = {0};
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (strings_contain(&renter->tags, cluster->nodes.items[i]->machine.tag))
            nodes_add(pool, &added, cluster->nodes.items[i]);
    for (size_t i = 0; i < file->mount_count; i++) {
        say("copying %s to %s", file->mounts[i].local, file->mounts[i].remote);
        if (take_everywhere(added, copying(pool, file, file->mounts[i]), err) < 0)
            return -1;
    }
    for (size_t i = 0; i < file->commands.count; i++) {
        say("running: %s", text_trim(file->commands.items[i]));
        /* Interactive, as under Ray, so that each sees what the last added to ~/.bashrc. */
        const char *command = pool_printf(pool, "exec 2>&1; %s", file->commands.items[i]);
        struct step step = {.script = pool_printf(pool, "cd; exec bash -lic %s 2>/dev/null",
                                                  text_shell_quote(pool, command))};
        if (take_everywhere(added, step, err) < 0)
            return -1;
    }
    return 0;
}
