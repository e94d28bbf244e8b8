/* Debian 13's nng was compiled against glibc 2.41, and calls functions that older ones lack.
 * Expat and libarchive call arc4random_buf too. glibc 2.36 has that, but using it would keep dtrain
 * from starting on 2.34 and 2.35. */
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "common/base.h"

#if defined __GLIBC__ && __GLIBC__ == 2 && __GLIBC_MINOR__ < 38

#define SUPPLIED_AS(name) __asm__(name) __attribute__((visibility("hidden")))

long supplied_strtol(const char *text, char **end, int base) SUPPLIED_AS("__isoc23_strtol");
unsigned long long supplied_strtoull(const char *text, char **end, int base)
    SUPPLIED_AS("__isoc23_strtoull");
size_t supplied_strlcpy(char *out, const char *text, size_t room) SUPPLIED_AS("strlcpy");
uint32_t supplied_arc4random(void) SUPPLIED_AS("arc4random");
void supplied_arc4random_buf(void *out, size_t size) SUPPLIED_AS("arc4random_buf");

/* C23's differ only in taking "0b" for binary. */
long supplied_strtol(const char *text, char **end, int base)
{
    return strtol(text, end, base);
}

unsigned long long supplied_strtoull(const char *text, char **end, int base)
{
    return strtoull(text, end, base);
}

size_t supplied_strlcpy(char *out, const char *text, size_t room)
{
    size_t length = strlen(text);
    if (room) {
        size_t kept = MIN(length, room - 1);
        memcpy(out, text, kept);
        out[kept] = '\0';
    }
    return length;
}

uint32_t supplied_arc4random(void)
{
    return randombytes_random();
}

void supplied_arc4random_buf(void *out, size_t size)
{
    randombytes_buf(out, size);
}

#endif
