/* What one node has by itself: GPUs, disk and shared memory. */
#include "agent/check/internal.h"

#include <fcntl.h>
#include <math.h>
#include <sodium.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "lib/files/file_receive.h"

#define BLOCK_BYTES MIB
#define FLUSH_BYTES (16 * MIB)
#define MOST_BYTES (256 * MIB)
#define WRITE_MS SECONDS(2)

static double free_mib(const char *path)
{
    struct statvfs disk;
    return statvfs(path, &disk) == 0 && disk.f_blocks
               ? (double)disk.f_bavail * (double)disk.f_frsize / MIB
               : NAN;
}

/* As a checkpoint is written: in order, and all the way to the disk. */
static int measure_writing(struct check *check, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close) int folder = workspace_open(&check->node->workspace, err);
    if (folder < 0)
        return -1;
    const char *name = pool_printf(&pool, PARTIAL_FILE_PREFIX "%s", text_random_hex(&pool, 8));
    AUTO(io_close) int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || unlinkat(folder, name, 0) < 0)
        return dt_fail_errno(err, "cannot write in %s", check->node->workspace.path);
    if (!check->step->thorough || !(check->result->disk_free_mib * MIB > 4.0 * MOST_BYTES))
        return 0;

    void *block = pool_alloc(&pool, BLOCK_BYTES);
    randombytes_buf(block, BLOCK_BYTES); /* zeros would flatter a disk that compresses */
    int64_t began_at = clock_us(), deadline = clock_after(WRITE_MS);
    size_t written = 0;
    while (written < MOST_BYTES && (written % FLUSH_BYTES || clock_left(deadline))) {
        written += BLOCK_BYTES;
        if (io_write_all(fd, block, BLOCK_BYTES, NEVER) < 0 ||
            (written % FLUSH_BYTES == 0 && fdatasync(fd) < 0))
            return dt_fail_errno(err, "writing in %s", check->node->workspace.path);
    }
    check->result->disk_bytes_per_s = (double)written * 1e6 / (double)(clock_us() - began_at + 1);
    return 0;
}

void check_machine(struct check *check)
{
    Dt__CheckResult *result = check->result;
    result->gpus = check->view.gpus.gpus;
    result->n_gpus = check->view.gpus.count;
    result->gpu_error = (char *)check->view.gpus.error;
    result->disk_free_mib = free_mib(check->node->workspace.path);
    result->shm_mib = free_mib("/dev/shm");
    struct dt_err err;
    if (measure_writing(check, &err) < 0)
        result->problem = pool_string(&check->pool, err.msg);
}
