/* Between this laptop and a bucket. */
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/json.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/data/pull.h"
#include "coordinator/ui/progress.h"
#include "storage/data_set.h"
#include "storage/push.h"

static void print_outcome(const struct args *args, const char *verb, size_t files, uint64_t bytes,
                          uint64_t moved)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_number(json, "files", (double)files);
    json_add_number(json, "bytes", (double)bytes);
    json_add_number(json, "transferred_bytes", (double)moved);
    if (args->settings.json)
        json_print(json);
    else
        printf("%zu file%s, %s; %s %s\n", files, text_plural(files), format_size(bytes).text, verb,
               format_size(moved).text);
}

static int push_data(struct args *args, char *from, char *to, struct dt_err *err)
{
    AUTO(store_close) struct store *store = store_open_bucket(to, err);
    Dt__DataSet here = DT__DATA_SET__INIT;
    struct stat info;
    here.source = from;
    if (!store || data_list_saying(&args->pool, NULL, &here, err) < 0)
        return -1;
    struct progress progress;
    struct push push = {&here,
                        stat(from, &info) == 0 && !S_ISDIR(info.st_mode) && !store->is_folder,
                        .meter = {progress_advance, &progress}};
    progress_begin(&progress, "uploading");
    progress_expect(&progress, data_set_bytes(&here));
    int result = store_push(store, &push, err);
    progress_end(&progress);
    if (result == 0)
        print_outcome(args, "sent", here.n_objects, data_set_bytes(&here), push.sent_bytes);
    return result;
}

static int pull_data(struct args *args, char *from, char *to, struct dt_err *err)
{
    struct pulled pulled;
    if (data_pull(from, to, &pulled, err) < 0)
        return -1;
    print_outcome(args, "fetched", pulled.files, pulled.bytes, pulled.moved_bytes);
    return 0;
}

static int move_data(struct args *args, struct dt_err *err)
{
    const struct strings *words = &args->operands.words;
    int verb = command_choose_verb(args, (const char *[]){"push", "pull", NULL}, err);
    if (verb < 0)
        return -1;
    if (words->count != 3)
        return dt_fail(err, DT_EUSAGE, NULL, "%s takes a source and a destination",
                       words->items[0]);
    return (verb ? pull_data : push_data)(args, words->items[1], words->items[2], err);
}

const struct command data_command = {
    .name = "data",
    .operands = "(push PATH URL | pull URL DIR)",
    .summary = "upload to a bucket, or download data or a stored checkpoint",
    .example = "dtrain data push ./cifar s3://my-bucket/cifar",
    .details = "`push` uploads to a bucket. `pull` downloads data, or the newest checkpoint of a "
               "--checkpoint-store.",
    .settings = {.names = "json"},
    .most_words = 3,
    .run = move_data,
};
