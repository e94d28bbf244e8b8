#include "coordinator/sweep/folder.h"

#include <fcntl.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/results/output_folder.h"
#include "coordinator/results/run_info.h"
#include "coordinator/runs/record.h"
#include "coordinator/runs/run.h"
#include "coordinator/sweep/book.h"

#define OWNER_FILE ".dtrain-sweep.v1"

static const char *owner_of(struct pool *pool, const char *folder)
{
    AUTO(buf_free) struct buf key = {0};
    file_read(path_join(pool, folder, OWNER_FILE), KIB, &key, &(struct dt_err){0});
    return pool_string(pool, buf_text(&key));
}

bool sweep_folder_is_own(const char *folder, const char *key)
{
    AUTO(pool_free) struct pool pool = {0};
    return text_equal(owner_of(&pool, folder), key);
}

int sweep_folder_check_free(const char *folder, const char *key, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *owner = owner_of(&pool, folder);
    if (text_equal(owner, key) || !text_is_name(owner, 64))
        return 0;
    const Dt__StoredSweep *book = book_load(&pool, owner, err);
    const Dt__StoredRun *latest = book ? record_load(&pool, book->run_id) : NULL;
    if (!latest || run_of_record(&pool, latest).is_finished)
        return 0;
    return dt_fail(err, DT_ESTATE,
                   pool_printf(&pool, "another --output, or `dtrain stop %s`", latest->id),
                   "%s is for the trials of run %s, which has not ended", folder, latest->id);
}

int sweep_folder_begin(const char *folder, const char *key, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(output_folder_flush) struct output_folder output = {0};
    struct strings names = {0};
    /* Under a name that owns nothing there. */
    if (output_folder_open(&output, &pool, folder, OWNER_FILE, err) < 0 ||
        folder_list(&pool, AT_FDCWD, folder, &names, err) < 0)
        return -1;
    if (!names.count)
        output_folder_mark(folder);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        bool is_in_the_way =
            (text_after(name, "trial-") && trial_name_parse(name, &(uint32_t){0})) ||
            text_equal(name, SWEEP_TABLE) || text_equal(name, RUN_INFO_FOLDER);
        if (is_in_the_way && output_folder_displace(&output, name, err) < 0)
            return -1;
    }
    return file_replace(path_join(&pool, folder, OWNER_FILE), key, strlen(key), 0644,
                        SURVIVES_POWER_LOSS, err);
}
