/* Monotonic time in milliseconds. A deadline is a value of clock_ms(). */
#pragma once

#include "common/base.h"

#define SECONDS(n) ((int64_t)(n)*1000)
#define MINUTES(n) (SECONDS(n) * 60)
#define NEVER INT64_MAX

int64_t clock_ms(void);
int64_t clock_us(void);      /* for measuring */
int64_t clock_wall_ms(void); /* never compared with another machine's */
/* The wall clock as it would be had nobody set it while this process ran. It counts sleep. */
int64_t clock_steady_ms(void);
int64_t clock_set_ahead_ms(void); /* the wall clock less the steady one */
int64_t clock_after(int64_t duration_ms);
/* The time left as a timeout for poll(): never negative, and -1 for NEVER. */
int clock_left(int64_t deadline);
void clock_sleep(int64_t duration_ms);
