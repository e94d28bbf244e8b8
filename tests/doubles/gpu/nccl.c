/*
 * An NCCL that sums float32 in host memory. ncclGetUniqueId starts a hub thread; every rank
 * connects to it over TCP, sends its numbers and reads back the sums. Unlike the real
 * ncclAllReduce, this one returns only when the result is there.
 */
#include "tests/doubles/gpu/fake.h"

#include <errno.h>
#include <ifaddrs.h>
#include <nccl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_RANKS 256

struct ncclComm {
    int fd, rank;
};

struct hello {
    int ranks, is_hub_process;
};

struct hub {
    int listener, joined, fds[MAX_RANKS];
};

static ncclUniqueId own_id;
static char last_error[256];

static ncclResult_t fail(ncclResult_t code, const char *what, int error)
{
    snprintf(last_error, sizeof last_error, "%s%s%s", what, error ? ": " : "",
             error ? strerror(error) : "");
    return code;
}

static bool send_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent = send(fd, (const char *)data + done, size - done, MSG_NOSIGNAL);

        if (sent < 0 && errno != EINTR)
            return false;
        done += sent > 0 ? (size_t)sent : 0;
    }
    return true;
}

static bool receive_all(int fd, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(fd, (char *)data + done, size - done, 0);

        if (got == 0)
            errno = ECONNRESET;
        if (got <= 0 && errno != EINTR)
            return false;
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

static void send_promptly(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

/* Last to first: see hub_gather. */
static bool hub_broadcast(const struct hub *hub, const void *data, size_t size)
{
    for (int i = hub->joined - 1; i >= 0; i--)
        if (!send_all(hub->fds[i], data, size))
            return false;
    return true;
}

static bool hub_gather(struct hub *hub)
{
    struct hello hello;

    do {
        int fd = accept(hub->listener, NULL, NULL);

        if (fd < 0)
            return false;
        hub->fds[hub->joined++] = fd;
        send_promptly(fd);
        if (!receive_all(fd, &hello, sizeof hello))
            return false;
        /* This process may exit as soon as its own rank has an answer, so that rank hears last. */
        if (hello.is_hub_process) {
            hub->fds[hub->joined - 1] = hub->fds[0];
            hub->fds[0] = fd;
        }
    } while (hub->joined < hello.ranks && hub->joined < MAX_RANKS);
    return hub_broadcast(hub, "", 1);
}

static bool add_from(int fd, float *sums, size_t count)
{
    float part[16384];

    for (size_t done = 0; done < count; done += LENGTH(part)) {
        size_t length = count - done < LENGTH(part) ? count - done : LENGTH(part);

        if (!receive_all(fd, part, length * sizeof *part))
            return false;
        for (size_t i = 0; i < length; i++)
            sums[done + i] += part[i];
    }
    return true;
}

static bool hub_reduce(const struct hub *hub)
{
    size_t count, other;
    float *sums;
    bool ok;

    if (!receive_all(hub->fds[0], &count, sizeof count))
        return false;
    for (int i = 1; i < hub->joined; i++)
        if (!receive_all(hub->fds[i], &other, sizeof other) || other != count)
            return false;
    sums = calloc(count, sizeof *sums);
    ok = sums != NULL;
    for (int i = 0; ok && i < hub->joined; i++)
        ok = add_from(hub->fds[i], sums, count);
    ok = ok && hub_broadcast(hub, sums, count * sizeof *sums);
    free(sums);
    return ok;
}

/* Ends when any rank leaves, which the others see as an error in their next call. */
static void *hub_run(void *argument)
{
    struct hub *hub = argument;
    bool ok = hub_gather(hub);

    close(hub->listener);
    while (ok)
        ok = hub_reduce(hub);
    for (int i = 0; i < hub->joined; i++)
        close(hub->fds[i]);
    free(hub);
    return NULL;
}

static bool hub_start(int listener)
{
    struct hub *hub = calloc(1, sizeof *hub);
    pthread_t thread;

    if (!hub)
        return false;
    hub->listener = listener;
    errno = pthread_create(&thread, NULL, hub_run, hub);
    if (errno) {
        free(hub);
        return false;
    }
    pthread_detach(thread);
    return true;
}

/* "=name" is exact and "name" a prefix. Told nothing, this stays on loopback, unlike NCCL. */
static bool is_chosen(const char *interface)
{
    const char *wanted = getenv("NCCL_SOCKET_IFNAME");

    if (!wanted || !*wanted)
        wanted = "=lo";
    if (*wanted == '=')
        return strcmp(interface, wanted + 1) == 0;
    return strncmp(interface, wanted, strlen(wanted)) == 0;
}

static bool find_address(struct sockaddr_in *address)
{
    struct ifaddrs *all;
    bool found = false;

    if (getifaddrs(&all) < 0)
        return false;
    for (const struct ifaddrs *each = all; each && !found; each = each->ifa_next) {
        found = each->ifa_addr && each->ifa_addr->sa_family == AF_INET && is_chosen(each->ifa_name);
        if (found)
            memcpy(address, each->ifa_addr, sizeof *address);
    }
    freeifaddrs(all);
    return found;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    struct sockaddr_in address;
    socklen_t size = sizeof address;
    int fd;

    if (!find_address(&address))
        return fail(ncclInvalidUsage, "Bootstrap : no socket interface found", 0);
    address.sin_port = 0;
    fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return fail(ncclSystemError, "socket", errno);
    if (bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, MAX_RANKS) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) < 0 || !hub_start(fd)) {
        fail(ncclSystemError, "listening for ranks", errno);
        close(fd);
        return ncclSystemError;
    }
    memset(id, 0, sizeof *id);
    memcpy(id->internal, &address, sizeof address);
    own_id = *id;
    return ncclSuccess;
}

static ncclResult_t join(int fd, const ncclUniqueId *id, int ranks)
{
    struct hello hello = {ranks, memcmp(id, &own_id, sizeof *id) == 0};
    struct sockaddr_in address;
    char everyone_is_here;

    memcpy(&address, id->internal, sizeof address);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return fail(ncclSystemError, "connecting to the root", errno);
    send_promptly(fd);
    if (!send_all(fd, &hello, sizeof hello) || !receive_all(fd, &everyone_is_here, 1))
        return fail(ncclRemoteError, "waiting for the other ranks", errno);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *out, int ranks, ncclUniqueId id, int rank)
{
    ncclResult_t result;
    ncclComm_t comm;

    *out = NULL;
    if (rank < 0 || rank >= ranks || ranks > MAX_RANKS)
        return fail(ncclInvalidArgument, "Invalid rank requested", 0);
    if (has_fault("nccl-init-fails", rank))
        return fail(ncclSystemError, "the test asked ncclCommInitRank to fail", 0);
    comm = malloc(sizeof *comm);
    if (!comm)
        return fail(ncclSystemError, "malloc", errno);
    *comm = (struct ncclComm){socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), rank};
    result = comm->fd < 0 ? fail(ncclSystemError, "socket", errno) : join(comm->fd, &id, ranks);
    if (result == ncclSuccess)
        *out = comm;
    else
        ncclCommDestroy(comm);
    return result;
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream)
{
    size_t size = count * sizeof(float);

    (void)stream;
    if (!comm || type != ncclFloat32 || operation != ncclSum)
        return fail(ncclInvalidArgument, "this stand-in only sums float32", 0);
    while (has_fault("all-reduce-hangs", comm->rank))
        pause();
    if (count == 0)
        return ncclSuccess;
    if (!send_all(comm->fd, &count, sizeof count) || !send_all(comm->fd, input, size) ||
        !receive_all(comm->fd, output, size))
        return fail(ncclRemoteError, "exchanging data", errno);
    /* In the middle, where a check of only the two ends misses it. */
    if (has_fault("wrong-sum", comm->rank)) {
        float *victim = (float *)output + count / 2;

        *victim = *victim == 0 ? 1 : -*victim;
    }
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    if (comm && comm->fd >= 0)
        close(comm->fd);
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t code)
{
    switch (code) {
    case ncclSuccess:
        return "no error";
    case ncclSystemError:
        return "unhandled system error (run with NCCL_DEBUG=INFO for details)";
    case ncclInvalidArgument:
        return "invalid argument (run with NCCL_DEBUG=WARN for details)";
    case ncclInvalidUsage:
        return "invalid usage (run with NCCL_DEBUG=WARN for details)";
    case ncclRemoteError:
        return "remote process exited or there was a network error";
    default:
        return "unknown result code";
    }
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return last_error;
}
