#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

#include "common/io.h"
#include "coordinator/logs/archive.h"
#include "tests/unit/unit.h"

enum {
    BATCH_BYTES = 100
};

static void add(struct archive *archive, bool has_room)
{
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    if (!has_room)
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){archive->size + 10, usual.rlim_max});
    Dt__LogBatch batch = DT__LOG_BATCH__INIT;
    batch.records = (ProtobufCBinaryData){BATCH_BYTES, (uint8_t[BATCH_BYTES]){0}};
    batch.next_offset = archive->next_offset + BATCH_BYTES;
    archive_add(archive, &batch, UINT64_MAX);
    setrlimit(RLIMIT_FSIZE, &usual);
}

static void expect_batch(int fd, size_t lost, size_t kept)
{
    const Dt__LogBatch *batch = archive_read(fd, &pool);
    assert_non_null(batch);
    assert_int_equal(batch->lost_bytes, lost);
    assert_int_equal(batch->records.len, kept);
}

TEST(what_a_full_disk_loses_is_stated_in_its_place)
{
    struct archive archive;
    const char *path = archive_path(&pool, scratch, "job", 0, "node");
    assert_int_equal(archive_open(&archive, path, &(struct dt_err){0}), 0);
    static const bool has_room[] = {true, false, false, true, false};
    for (size_t i = 0; i < sizeof has_room; i++)
        add(&archive, has_room[i]);
    archive_close(&archive);

    AUTO(io_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    expect_batch(fd, 0, BATCH_BYTES);
    expect_batch(fd, (size_t)2 * BATCH_BYTES, BATCH_BYTES);
    expect_batch(fd, BATCH_BYTES, 0);
    assert_null(archive_read(fd, &pool));
}

RUN_TESTS(CASE(what_a_full_disk_loses_is_stated_in_its_place))
