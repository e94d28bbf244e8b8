/* The zip that Ray is given, and the tar of results that comes back. */
#include "coordinator/platforms/ray/ray.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>

#include "common/files.h"
#include "common/text.h"
#include "coordinator/ui/say.h"

#define PACKAGE_LIMIT (100 * MIB) /* Ray's */
#define CODE_LIMIT GIB
#define ZIP_EPOCH_S 347155200 /* one time for all, so that the same code has the same hash */
#define READ_BYTES (256 * KIB)

static void archive_release(struct archive **archive)
{
    archive_free(*archive);
}

static void entry_release(struct archive_entry **entry)
{
    archive_entry_free(*entry);
}

/* libarchive takes names to be in the locale's character set. */
static void use_utf8_names(void)
{
    if (!setlocale(LC_CTYPE, "C.UTF-8"))
        setlocale(LC_CTYPE, "en_US.UTF-8");
}

static la_ssize_t collect(struct archive *archive, void *zip, const void *data, size_t size)
{
    (void)archive;
    buf_add(zip, data, size);
    return (la_ssize_t)size;
}

static int add_file(struct archive *archive, struct ray_extra file, struct dt_err *err)
{
    AUTO(entry_release) struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, file.name);
    archive_entry_set_mode(entry, file.data ? AE_IFREG | 0644 : AE_IFDIR | 0755);
    archive_entry_set_size(entry, (la_int64_t)file.size);
    archive_entry_set_mtime(entry, ZIP_EPOCH_S, 0);
    if (archive_write_header(archive, entry) != ARCHIVE_OK ||
        (file.size && archive_write_data(archive, file.data, file.size) < 0))
        return dt_fail(err, DT_EFAILED, NULL, "cannot pack %s: %s", file.name,
                       archive_error_string(archive));
    return 0;
}

static int add_code(struct archive *archive, const struct bundle *bundle, const struct buf *zip,
                    struct dt_err *err)
{
    for (size_t i = 0; i < bundle->files.count && zip->len <= PACKAGE_LIMIT; i++) {
        const Dt__File *file = bundle->files.files[i];
        AUTO(pool_free) struct pool pool = {0};
        AUTO(buf_free) struct buf data = {0};
        bool is_regular = file->kind == DT__FILE_KIND__FILE_REGULAR;
        if (file->kind == DT__FILE_KIND__FILE_LINK)
            continue;
        if ((is_regular &&
             file_read(path_join(&pool, bundle->folder, file->path), CODE_LIMIT, &data, err) < 0) ||
            add_file(archive,
                     (struct ray_extra){file->path, is_regular ? buf_text(&data) : NULL, data.len},
                     err) < 0)
            return -1;
    }
    return 0;
}

int ray_pack(const struct bundle *bundle, const struct ray_extra *extras, size_t count,
             struct buf *zip, struct dt_err *err)
{
    use_utf8_names();
    AUTO(archive_release) struct archive *archive = archive_write_new();
    if (archive_write_set_format_zip(archive) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(archive, 1) != ARCHIVE_OK ||
        archive_write_open(archive, zip, NULL, collect, NULL) != ARCHIVE_OK)
        return dt_fail(err, DT_EFAILED, NULL, "cannot make a zip: %s",
                       archive_error_string(archive));
    for (size_t i = 0; i < count; i++)
        if (add_file(archive, extras[i], err) < 0)
            return -1;
    if (add_code(archive, bundle, zip, err) < 0)
        return -1;
    archive_write_close(archive);
    if (zip->len > PACKAGE_LIMIT)
        return dt_fail(err, DT_ELIMIT,
                       "leave data out with .dtrainignore, and give it as --data s3://...",
                       "the code is over Ray's limit of 100 MiB, zipped");
    return 0;
}

/* Links are left out, so with safe names nothing can land outside the folder. */
static int unpack_one(struct archive *archive, struct archive_entry *entry, const char *folder,
                      struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *name = archive_entry_pathname(entry);
    const char *real = path_real(&pool, folder),
               *path = path_join(&pool, real ? real : folder, name);
    archive_entry_set_pathname(entry, path);
    archive_entry_set_perm(entry, archive_entry_perm(entry) & 0777);
    int manner =
        ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_SECURE_SYMLINKS | ARCHIVE_EXTRACT_SAFE_WRITES;
    if (archive_read_extract(archive, entry, manner) != ARCHIVE_OK)
        return dt_fail(err, DT_EFAILED, NULL, "cannot write %s: %s", path,
                       archive_error_string(archive));
    return 0;
}

int ray_unpack(const char *archive_path, const char *only, const char *folder, size_t *files,
               uint64_t *bytes, struct dt_err *err)
{
    use_utf8_names();
    AUTO(archive_release) struct archive *archive = archive_read_new();
    struct archive_entry *entry;
    archive_read_support_format_tar(archive);
    int result = archive_read_open_filename(archive, archive_path, READ_BYTES);
    while (result >= ARCHIVE_WARN &&
           (result = archive_read_next_header(archive, &entry)) != ARCHIVE_EOF &&
           result >= ARCHIVE_WARN) {
        const char *name = archive_entry_pathname(entry);
        if (!name || (only && !text_equal(only, name) && !path_below(only, name)) ||
            archive_entry_filetype(entry) == AE_IFDIR)
            continue;
        if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) ||
            !file_path_is_safe(name)) {
            say_warning("%s is no plain file inside the folder, so it is not fetched", name);
            continue;
        }
        *files += 1;
        *bytes += (uint64_t)archive_entry_size(entry);
        if (unpack_one(archive, entry, folder, err) < 0)
            return -1;
    }
    return result == ARCHIVE_EOF ? 0
                                 : dt_fail(err, DT_EPROTO, NULL, "the results are damaged: %s",
                                           archive_error_string(archive));
}
