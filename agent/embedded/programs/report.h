/* How an embedded program loads a library, and reports to the agent: in lines "dtrain KEY VALUE".
 */
#pragma once

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((noreturn, format(printf, 1, 2))) static inline void give_up(const char *format, ...)
{
    char text[600];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    dprintf(STDOUT_FILENO, "dtrain error %s\n", text);
    _exit(1); /* the libraries' own exit handlers may wait for a sick GPU */
}

static inline void *required_symbol(void *library, const char *name)
{
    void *symbol = dlsym(library, name);
    if (!symbol)
        give_up("the library has no %s", name);
    return symbol;
}

/* For the lists in gpu_api.h, where `library` is in scope. */
#define LOAD_REQUIRED(name, result, parameters) (name) = required_symbol(library, #name);
#define LOAD_OPTIONAL(name, result, parameters) (name) = dlsym(library, #name);
