/* Reports the driver's Xid errors, which only NVML gives, until it is killed.
 *
 * usage: xid_watch UUID...     prints "dtrain xid ARGUMENT_INDEX XID" */
#include "agent/embedded/programs/gpu_api.h"
#include "agent/embedded/programs/report.h"

enum {
    GPU_LIMIT = 64,
    WAIT_MS = 5000,
    XID_OFF_THE_BUS = 79
};

NVML_FUNCTIONS(GPU_API_POINTER)

static void check(const char *what, nvmlReturn_t result)
{
    if (result)
        give_up("%s: %s", what, nvmlErrorString(result));
}

static void report(int index, unsigned long long xid)
{
    if (dprintf(STDOUT_FILENO, "dtrain xid %d %llu\n", index, xid) < 0)
        _exit(1);
}

/* The handle of one that cannot be watched is NULL. */
static void register_devices(char **uuids, int count, nvmlDevice_t *devices, nvmlEventSet_t events)
{
    int registered = 0;
    nvmlReturn_t failure = 0;
    for (int i = 0; i < count; i++) {
        nvmlReturn_t result = nvmlDeviceGetHandleByUUID(uuids[i], &devices[i]);
        if (!result)
            result = nvmlDeviceRegisterEvents(devices[i], NVML_XID_EVENTS, events);
        if (result == NVML_GPU_LOST)
            report(i, XID_OFF_THE_BUS);
        devices[i] = result ? NULL : devices[i];
        failure = result ? result : failure;
        registered += !result;
    }
    check("nvmlDeviceRegisterEvents", registered ? 0 : failure);
}

int main(int argc, char **argv)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (!library)
        give_up("%s", dlerror());
    NVML_FUNCTIONS(LOAD_REQUIRED)
    nvmlEventSet_t events;
    nvmlDevice_t devices[GPU_LIMIT] = {0};
    int count = argc - 1 < GPU_LIMIT ? argc - 1 : GPU_LIMIT;
    check("nvmlInit", nvmlInit_v2());
    check("nvmlEventSetCreate", nvmlEventSetCreate(&events));
    register_devices(argv + 1, count, devices, events);
    for (;;) {
        nvmlEventData_t event = {0};
        nvmlReturn_t result = nvmlEventSetWait_v2(events, &event, WAIT_MS);
        for (int i = 0; i < count; i++) {
            nvmlDevice_t again;
            if (devices[i] && !result && devices[i] == event.device)
                report(i, event.data);
            /* The wait does not say which one has gone. */
            if (devices[i] && result == NVML_GPU_LOST &&
                (count == 1 || nvmlDeviceGetHandleByUUID(argv[i + 1], &again) == NVML_GPU_LOST)) {
                report(i, XID_OFF_THE_BUS);
                devices[i] = NULL;
            }
        }
        if (result && result != NVML_TIMED_OUT)
            sleep(1);
    }
}
