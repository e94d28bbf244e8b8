/* Passes a few bytes from one worker to all others, through their agents. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static inline FILE *dtrain_open_agent(void)
{
    const char *name = getenv("DTRAIN_AGENT_SOCKET");
    struct sockaddr_un address = {AF_UNIX, {0}};
    if (!name || !*name || strlen(name) > sizeof address.sun_path)
        return NULL;
    memcpy(address.sun_path + 1, name + 1, strlen(name) - 1); /* the '@' stands for a NUL */
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(name));
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, size) == 0)
        return fdopen(fd, "r+");
    if (fd >= 0)
        close(fd);
    return NULL;
}

/* One worker is the source. The others wait for it, and have `data` filled in. */
static inline bool dtrain_share(const char *name, void *data, size_t size, bool is_source)
{
    char answer[256] = "error no agent is listening\n", expected[32];
    snprintf(expected, sizeof expected, "ok %zu\n", is_source ? 0 : size);
    FILE *agent = dtrain_open_agent();
    if (agent && is_source) {
        fprintf(agent, "put %s %zu\n", name, size);
        fwrite(data, 1, size, agent);
    } else if (agent) {
        fprintf(agent, "get %s\n", name);
    }
    bool ok = agent && fflush(agent) == 0 && fgets(answer, sizeof answer, agent) &&
              strcmp(answer, expected) == 0 && (is_source || fread(data, size, 1, agent) == 1);
    if (!ok)
        fprintf(stderr, "cannot share %s: %s", name, answer);
    if (agent)
        fclose(agent);
    return ok;
}
