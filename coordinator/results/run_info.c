#include "coordinator/results/run_info.h"

#include <math.h>
#include <time.h>

#include "common/text.h"
#include "coordinator/results/output_folder.h"
#include "coordinator/runs/curves.h"
#include "coordinator/runs/record.h"
#include "coordinator/ui/say.h"

static const char *format_time(struct pool *pool, int64_t time_ms)
{
    time_t seconds = (time_t)(time_ms / 1000);
    struct tm utc;
    char text[32] = "";
    if (gmtime_r(&seconds, &utc))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &utc);
    return pool_string(pool, text);
}

static void add_machines(cJSON *parent, const struct ledger *ledger)
{
    cJSON *machines = cJSON_AddArrayToObject(parent, "machines");
    for (size_t i = 0; i < ledger->pages->n_bills; i++) {
        const Dt__Bill *bill = ledger->pages->bills[i];
        cJSON *machine = json_add_object(machines, NULL);
        json_add_text(machine, "id", bill->machine);
        json_add_number(machine, "node", bill->index);
        json_add_text(machine, "hardware", bill->hardware);
        json_add_number(machine, "price_per_hour", bill->rent_price);
        json_add_number(machine, "seconds", (double)bill->running_ms / 1000);
        json_add_number(machine, "dollars", bill_total(bill));
    }
}

static void write_description(struct pool *pool, const Dt__StoredRun *record,
                              const struct receipt *receipt, const struct ledger *ledger,
                              struct buf *out)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_number(json, "format", 1);
    json_add_text(json, "id", record->id);
    json_add_text(json, "name", record->name);
    json_add_text(json, "resumes", record->resumes);
    json_add_text(json, "state", receipt->state);
    json_add_text(json, "started", format_time(pool, record->started_ms));
    json_add_text(json, "command", record->command);
    json_add_texts(json, "settings", &(struct strings){record->shown_flags, record->n_shown_flags});
    json_add_text(json, "setup", record->install);
    json_add_text(json, "code", record->code_folder);
    json_add_text(json, "commit", record->commit);
    json_add_text(json, "uncommitted_changes", record->has_changes ? RECORD_DIFF : NULL);
    json_add_text(json, "dtrain", DTRAIN_VERSION);
    json_add_text(json, "provider", record->provider);
    if (ledger) {
        add_machines(json, ledger);
        cJSON_AddItemToObject(json, "receipt", receipt_to_json(receipt, ledger));
    }
    char *text = cJSON_Print(json);
    buf_printf(out, "%s\n", text);
    cJSON_free(text);
}

static void write_timeline(struct pool *pool, const struct ledger *ledger, struct buf *out)
{
    Dt__Event **events = ledger_timeline(ledger, pool);
    for (size_t i = 0; i < ledger->pages->n_events; i++)
        buf_printf(out, "%s  %s\n", format_time(pool, events[i]->time_ms),
                   text_printable(pool, events[i]->text));
}

/* Unless it is empty. Empties `text`. */
static int put(struct pool *pool, const char *folder, const char *name, struct buf *text,
               struct dt_err *err)
{
    size_t size = text->len;
    text->len = 0;
    return size ? file_replace(path_join(pool, folder, name), text->data, size, 0644,
                               SURVIVES_CRASH, err)
                : 0;
}

static int write_files(const struct run *run, const Dt__StoredRun *record, const char *folder,
                       const struct receipt *receipt, const struct ledger *ledger,
                       struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf text = {0};
    AUTO(history_free) struct history curves = {0};
    write_description(&pool, record, receipt, ledger, &text);
    if (folder_make(folder, 0777, err) < 0 || put(&pool, folder, "run.json", &text, err) < 0)
        return -1;
    if (ledger)
        write_timeline(&pool, ledger, &text);
    if (put(&pool, folder, "timeline.txt", &text, err) < 0)
        return -1;
    curves_load(run_path(&pool, run, RUN_CURVES), &curves);
    if (curves.count)
        curves_write_csv(&curves, &text);
    if (put(&pool, folder, "curves.csv", &text, err) < 0 ||
        (record->has_changes &&
         file_read(record_path(&pool, record->id, RECORD_DIFF), SIZE_MAX / 2, &text, err) < 0))
        return -1;
    return put(&pool, folder, RECORD_DIFF, &text, err);
}

void run_info_write(const struct run *run, const char *folder, const struct receipt *receipt,
                    const struct ledger *ledger)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(output_folder_flush) struct output_folder output = {0};
    Dt__StoredRun *record = record_load(&pool, run->id);
    struct dt_err err;
    if (!record)
        return;
    record->folder = path_absolute(&pool, folder);
    record_save(record);
    if (output_folder_open(&output, &pool, folder, run->id, &err) < 0 ||
        output_folder_vacate(&output, RUN_INFO_FOLDER, &err) < 0 ||
        write_files(run, record, path_join(&pool, folder, RUN_INFO_FOLDER), receipt, ledger, &err) <
            0)
        say_warning("the results lack their %s: %s", RUN_INFO_FOLDER, err.msg);
    else
        output_folder_claim(&output, RUN_INFO_FOLDER);
}
