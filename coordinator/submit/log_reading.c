#include "coordinator/submit/platform.h"

#define LONGEST_LINE MIB

void log_reading_feed(struct log_reading *reading, const char *data, size_t size)
{
    struct buf *held = &reading->state;
    reading->offset += size;
    buf_add(held, data, size);
    if (held->len - size > LONGEST_LINE && held->data[held->len - 1] != '\n')
        buf_add_text(held, "\n");
    size_t whole = held->len;
    while (whole && held->data[whole - 1] != '\n')
        whole--;
    if (!whole)
        return;
    reading->take(reading->context, held->data, whole);
    buf_drop_front(held, whole);
}

void log_reading_free(struct log_reading *reading)
{
    buf_free(&reading->state);
    pool_free(&reading->pool);
}
