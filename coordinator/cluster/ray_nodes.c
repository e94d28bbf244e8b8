#include "coordinator/cluster/ray_nodes.h"

#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/base/json.h"
#include "coordinator/machine/shell.h"
#include "coordinator/ui/say.h"

#define STEP_PATIENCE_MS MINUTES(60)
#define RECORD_FILE "clusters/%s/ray.json"
#define PREPARED_FILE "~/.dtrain/ray-prepared"
/* Jobs get the environment of a login shell, which reads only the first of these. */
#define FIND_PROFILE                                                                               \
    "for profile in .bash_profile .bash_login .profile; do [ -f ~/$profile ] && break; done; "
#define LIST_VARIABLES "env -0 | LC_ALL=C sort -z"
/* Keeps for later jobs what its command has exported, as Ray's processes would have inherited it.
 * Under sudo the environment is another user's. */
#define STAND_IN                                                                                   \
    "#!/bin/bash\n"                                                                                \
    "[ -O \"$0\" ] || exit 0\n" FIND_PROFILE "\n" LIST_VARIABLES                                   \
    " | LC_ALL=C comm -z -13 \"$0.before\" - | while IFS= read -rd '' pair; do\n"                  \
    "case $pair in _=* | SHLVL=* | PWD=* | OLDPWD=* | BASH_FUNC_*) ;;\n"                           \
    "*) printf '\\nexport %q\\n' \"$pair\" ;; esac\n"                                              \
    "done >>~/$profile\n"
#define CHECK_GPUS                                                                                 \
    "seen=$(nvidia-smi -L 2>&1); [ \"$(echo \"$seen\" | grep -c '^GPU ')\" -ge %.0f ] || "         \
    "{ echo \"$seen\"; exit 1; }"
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

int ray_nodes_read(struct pool *pool, const char *path, const char *folder, struct ray_file *file,
                   struct dt_err *err)
{
    const struct provider_ops *provider = provider_find("aws", err);
    if (ray_file_read(pool, path, file, err) < 0)
        return -1;
    for (struct ray_mount *mount = file->mounts; mount < file->mounts + file->mount_count;
         mount++) {
        if (folder && *mount->local != '/')
            mount->local = path_join(pool, folder, mount->local);
        if (check_mount(pool, provider, mount->local, err) < 0)
            return dt_wrap(err, "%s", path);
    }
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

/* Interactive, as under Ray, so that each command sees what the last added to ~/.bashrc. */
static struct step in_login_shell(struct pool *pool, const char *command)
{
    const char *quoted = text_shell_quote(pool, pool_printf(pool, "exec 2>&1; %s", command));
    return (struct step){.script = pool_printf(pool, "cd; exec bash -lic %s 2>/dev/null", quoted)};
}

static int run_commands(struct pool *pool, const struct ray_file *file, struct nodes added,
                        struct nodes head, const char *head_address, struct dt_err *err)
{
    const char *install =
        pool_printf(pool, "printf %%s %s >" RAY_STAND_IN "; chmod +x " RAY_STAND_IN,
                    text_shell_quote(pool, STAND_IN));
    if (take_everywhere(added, (struct step){.script = install}, err) < 0)
        return -1;
    const char *address = text_shell_quote(pool, head_address);
    for (const struct ray_command *command = file->commands;
         command < file->commands + file->command_count; command++) {
        if (command->is_heads && !head.count)
            continue;
        say("running%s%s: %s", command->is_heads ? " on node 0" : "",
            text_equal(command->shown, command->script) ? "" : " all but Ray itself",
            command->shown);
        const char *baseline = strstr(command->script, RAY_STAND_IN)
                                   ? "(umask 077; " LIST_VARIABLES " >" RAY_STAND_IN ".before); "
                                   : "";
        const char *script =
            pool_printf(pool, "export RAY_HEAD_IP=%s; %s%s", address, baseline, command->script);
        if (take_everywhere(command->is_heads ? head : added, in_login_shell(pool, script), err) <
            0)
            return -1;
    }
    return 0;
}

/* Ray's own autoscaler hands them to `ray start` in the same way. */
static int declare_resources(struct node *node, void *context, struct dt_err *err)
{
    const struct ray_file *file = context;
    const char *resources = node->machine.index == 0 ? file->head_resources : file->resources;
    if (!resources)
        return 0;
    AUTO(pool_free) struct pool pool = {0};
    const char *line =
        pool_printf(&pool, "export RAY_OVERRIDE_RESOURCES=%s", text_shell_quote(&pool, resources));
    struct step step = {.script =
                            pool_printf(&pool, FIND_PROFILE "printf '\\n%%s\\n' %s >>~/$profile",
                                        text_shell_quote(&pool, line))};
    return take_step(node, &step, err);
}

static int check_gpus(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    const struct offer *terms = &node->machine.terms;
    if (!(terms->gpus >= 1))
        return 0;
    AUTO(pool_free) struct pool pool = {0};
    struct step step = in_login_shell(&pool, pool_printf(&pool, CHECK_GPUS, terms->gpus));
    if (take_step(node, &step, err) == 0)
        return 0;
    dt_err_hint(err, "an ImageId that has NVIDIA's driver for this GPU, or commands that install "
                     "and load it");
    return dt_wrap(err, "%s has %g GPU%s, and nvidia-smi shows fewer", terms->id, terms->gpus,
                   text_plural((size_t)terms->gpus));
}

int ray_nodes_prepare(struct pool *pool, const struct ray_file *file, struct nodes added,
                      const Dt__NodeStatus *of_head, struct dt_err *err)
{
    struct nodes head = {0};
    for (size_t i = 0; i < added.count; i++)
        if (added.items[i]->machine.index == 0)
            nodes_add(pool, &head, added.items[i]);
    const char *address = of_head && of_head->n_addresses ? of_head->addresses[0] : "";
    for (size_t i = 0; i < file->mount_count; i++) {
        say("copying %s to %s", file->mounts[i].local, file->mounts[i].remote);
        if (take_everywhere(added, copying(pool, file, file->mounts[i]), err) < 0)
            return -1;
    }
    if (run_commands(pool, file, added, head, address, err) < 0)
        return -1;
    if (nodes_each(added, declare_resources, (void *)file) || nodes_each(added, check_gpus, NULL))
        return nodes_report(added, err);
    if (take_everywhere(added, (struct step){.script = "touch " PREPARED_FILE}, err) < 0)
        return -1;
    nodes_survey(added, true); /* the agents last looked before there was a driver */
    return 0;
}

int ray_nodes_remember(const char *cluster, const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *record = home_path(&pool, RECORD_FILE, cluster);
    if (!path)
        return path_remove(record, err);
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "file", path_absolute(&pool, path));
    json_add_text(json, "folder", path_absolute(&pool, "."));
    return json_save(record, json, err);
}

int ray_nodes_catch_up(const char *cluster, struct node *node, const Dt__NodeStatus *of_head,
                       struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = json_load(home_path(&pool, RECORD_FILE, cluster), err);
    if (!json)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    if (take_step(node, &(struct step){.script = "test -e " PREPARED_FILE}, err) == 0)
        return 0;
    const char *path = json_text(json, "file", "");
    struct ray_file file;
    say("preparing node %u as %s says", node->machine.index, path);
    if (ray_nodes_read(&pool, path, json_text(json, "folder", NULL), &file, err) < 0)
        return -1;
    return ray_nodes_prepare(&pool, &file, (struct nodes){&node, 1}, of_head, err);
}
