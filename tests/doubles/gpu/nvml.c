/*
 * NVML: as much as NCCL needs to start, and Xid events. Those are the "UUID XID" lines appended to
 * the file FAKE_GPU_XIDS. Each registration adds its UUID to that file's ".registered" neighbour.
 * Events are for one thread only.
 */
#include "tests/doubles/gpu/fake.h"

#include <limits.h>
#include <nvml.h>
#include <sys/stat.h>
#include <time.h>

struct nvmlDevice_st {
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    bool registered;
    off_t since; /* the size of the Xid file when it was registered */
};

struct nvmlEventSet_st {
    off_t next_line;
};

static struct nvmlDevice_st by_index[GPU_COUNT], by_uuid[64];
static struct nvmlEventSet_st only_set;
static bool initialized;

const char *nvmlErrorString(nvmlReturn_t code)
{
    switch (code) {
    case NVML_SUCCESS:
        return "Success";
    case NVML_ERROR_UNINITIALIZED:
        return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
        return "Invalid Argument";
    case NVML_ERROR_NOT_FOUND:
        return "Not Found";
    case NVML_ERROR_TIMEOUT:
        return "Timeout";
    default:
        return "Unknown Error";
    }
}

nvmlReturn_t nvmlInit_v2(void)
{
    initialized = true;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = GPU_COUNT;
    return NVML_SUCCESS;
}

/* NCCL looks these two up by their old names, which the header turns into the new ones. */
#undef nvmlDeviceGetHandleByIndex
#undef nvmlDeviceGetHandleByPciBusId
nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device);
nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *bus_id, nvmlDevice_t *device);

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device)
{
    if (index >= GPU_COUNT)
        return NVML_ERROR_INVALID_ARGUMENT;
    *device = &by_index[index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *bus_id, nvmlDevice_t *device)
{
    for (unsigned index = 0; index < GPU_COUNT; index++) {
        char candidate[32];

        snprintf(candidate, sizeof candidate, BUS_ID_FORMAT, index);
        if (strcmp(candidate, bus_id) == 0)
            return nvmlDeviceGetHandleByIndex(index, device);
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index)
{
    for (*index = 0; *index < GPU_COUNT; ++*index)
        if (device == &by_index[*index])
            return NVML_SUCCESS;
    return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor)
{
    (void)device;
    *major = COMPUTE_MAJOR;
    *minor = COMPUTE_MINOR;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t from, nvmlDevice_t to, nvmlGpuP2PCapsIndex_t kind,
                                    nvmlGpuP2PStatus_t *status)
{
    (void)kind;
    *status = from == to ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
    return NVML_SUCCESS;
}

/* Every well-formed UUID exists, so this agrees with whatever the fake nvidia-smi lists. */
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    if (!initialized)
        return NVML_ERROR_UNINITIALIZED;
    if (strncmp(uuid, "GPU-", 4) != 0 || strlen(uuid) >= sizeof by_uuid->uuid)
        return NVML_ERROR_NOT_FOUND;
    for (nvmlDevice_t slot = by_uuid; slot < by_uuid + LENGTH(by_uuid); slot++) {
        if (!*slot->uuid)
            snprintf(slot->uuid, sizeof slot->uuid, "%s", uuid);
        if (strcmp(slot->uuid, uuid) == 0) {
            *device = slot;
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set)
{
    *set = &only_set;
    return initialized ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

/* Best effort: the folder may be read-only here. */
static void announce(const char *xids, const char *uuid)
{
    char path[PATH_MAX];
    FILE *file;

    snprintf(path, sizeof path, "%s.registered", xids);
    file = fopen(path, "ae");
    if (file) {
        fprintf(file, "%s\n", uuid);
        fclose(file);
    }
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set)
{
    const char *xids = getenv("FAKE_GPU_XIDS");
    struct stat status;

    if (!device || set != &only_set)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (!xids || !(types & nvmlEventTypeXidCriticalError) || device->registered)
        return NVML_SUCCESS;
    device->registered = true;
    device->since = stat(xids, &status) == 0 ? status.st_size : 0;
    announce(xids, device->uuid);
    return NVML_SUCCESS;
}

static bool parse_event(char *line, off_t offset, nvmlEventData_t *event)
{
    char *xid = strchr(line, ' ');

    if (!xid)
        return false;
    *xid++ = '\0';
    for (nvmlDevice_t device = by_uuid; device < by_uuid + LENGTH(by_uuid); device++) {
        if (device->registered && offset >= device->since && strcmp(device->uuid, line) == 0) {
            *event = (nvmlEventData_t){.device = device,
                                       .eventType = nvmlEventTypeXidCriticalError,
                                       .eventData = strtoull(xid, NULL, 10),
                                       .gpuInstanceId = UINT_MAX,
                                       .computeInstanceId = UINT_MAX};
            return true;
        }
    }
    return false;
}

static bool next_event(nvmlEventSet_t set, nvmlEventData_t *event)
{
    const char *xids = getenv("FAKE_GPU_XIDS");
    FILE *file = xids ? fopen(xids, "re") : NULL;
    bool found = false;
    char line[256];

    if (!file)
        return false;
    fseeko(file, set->next_line, SEEK_SET);
    /* A line without its newline is still being written. */
    while (!found && fgets(line, sizeof line, file) && strchr(line, '\n')) {
        found = parse_event(line, set->next_line, event);
        set->next_line = ftello(file);
    }
    fclose(file);
    return found;
}

static long long now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout_ms)
{
    const struct timespec poll_interval = {.tv_nsec = 20L * 1000 * 1000};
    long long deadline_us = now_us() + timeout_ms * 1000LL;

    if (set != &only_set || !event)
        return NVML_ERROR_INVALID_ARGUMENT;
    while (!next_event(set, event)) {
        if (now_us() >= deadline_us)
            return NVML_ERROR_TIMEOUT;
        nanosleep(&poll_interval, NULL);
    }
    return NVML_SUCCESS;
}
