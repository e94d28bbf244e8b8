/* Reports the driver's Xid errors, which only NVML gives, until it is killed.
 *
 * usage: xid_watch UUID...     prints "dtrain xid ARGUMENT_INDEX XID" */
#include "agent/carried/gpu_api.h"
#include "agent/carried/report.h"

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

int main(int argc, char **argv)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (!library)
        give_up("%s", dlerror());
    NVML_FUNCTIONS(LOAD_REQUIRED)
    nvmlEventSet_t events;
    nvmlDevice_t devices[GPU_LIMIT];
    int count = argc - 1 < GPU_LIMIT ? argc - 1 : GPU_LIMIT;
    check("nvmlInit", nvmlInit_v2());
    check("nvmlEventSetCreate", nvmlEventSetCreate(&events));
    for (int i = 0; i < count; i++) {
        check(argv[i + 1], nvmlDeviceGetHandleByUUID(argv[i + 1], &devices[i]));
        check("nvmlDeviceRegisterEvents",
              nvmlDeviceRegisterEvents(devices[i], NVML_XID_EVENTS, events));
    }
    for (;;) {
        nvmlEventData_t event = {0};
        nvmlReturn_t result = nvmlEventSetWait_v2(events, &event, WAIT_MS);
        if (result == NVML_TIMED_OUT)
            continue;
        if (result == NVML_GPU_LOST && count == 1)
            report(0, XID_OFF_THE_BUS);
        check("nvmlEventSetWait", result);
        for (int i = 0; i < count; i++)
            if (devices[i] == event.device)
                report(i, event.data);
    }
}
