/* Stands in for libnvidia-ml.so.1, with the signatures and error codes of NVML's reference.
 * FAKE_NVML names the fault. Otherwise there are three cards, and the last has MIG on.
 * "no persistence" is eight empty cards. Each takes a while to start, looks busy just after, and stops at shutdown. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, FUNCTION_NOT_FOUND = 13, GPU_IS_LOST = 15 };
typedef unsigned long long bytes;
struct utilization { unsigned gpu, memory; };
struct memory { bytes total, free, used; };
struct memory_v2 { unsigned version; bytes total, reserved, free, used; };
struct process { unsigned pid; bytes memory; unsigned gpu_instance, compute_instance; };
struct work { unsigned pid; unsigned long long at; unsigned sm, memory, encoder, decoder; };
struct pci { char legacy_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char id[32]; };

static int is(const char *fault) { return strcmp(getenv("FAKE_NVML"), fault) == 0; }

static double started[9];
int clients, starts;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int nvmlInitWithFlags(unsigned flags) {
    if (is("hangs")) sleep(600);
    if (is("no driver")) return DRIVER_NOT_LOADED;
    clients++;
    return SUCCESS;
}
int nvmlShutdown(void) {
    if (--clients == 0) memset(started, 0, sizeof started);
    return SUCCESS;
}
const char *nvmlErrorString(int code) { return "Some Error"; }
int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = is("no cards") ? 0 : is("no persistence") ? 8 : 3;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) {
    *device = index + 1;
    if (is("no persistence") && !started[*device]) {
        usleep(100000);
        started[*device] = now();
        starts++;
    }
    if (is("one forbidden") && index == 1) return NO_PERMISSION;
    return is("all lost") || (is("one lost") && index == 1) ? GPU_IS_LOST : SUCCESS;
}
int nvmlDeviceGetUUID(long device, char *uuid, unsigned length) {
    snprintf(uuid, length, "GPU-%ld", device);
    return SUCCESS;
}
int nvmlDeviceGetName(long device, char *name, unsigned length) {
    snprintf(name, length, "NVIDIA H100 80GB HBM3");
    return SUCCESS;
}
int nvmlDeviceGetPciInfo_v3(long device, struct pci *pci) {
    *pci = (struct pci){.bus = is("reversed") ? 9 - device : device};
    return is("old driver") ? FUNCTION_NOT_FOUND : SUCCESS;
}
int nvmlDeviceGetUtilizationRates(long device, struct utilization *rates) {
    if (is("no persistence")) {
        *rates = (struct utilization){now() - started[device] < 0.3 ? 100 : 0, 0};
        return SUCCESS;
    }
    *rates = (struct utilization){device == 1 ? 93 : 0, 40};
    return device == 3 ? NOT_SUPPORTED : SUCCESS;
}
int nvmlDeviceGetMemoryInfo_v2(long device, struct memory_v2 *memory) {
    *memory = (struct memory_v2){memory->version, 80ULL << 30, 1ULL << 30, 77ULL << 30, 2ULL << 30};
    if (is("no persistence")) memory->used = 0;
    return is("old driver") ? FUNCTION_NOT_FOUND : SUCCESS;
}
int nvmlDeviceGetMemoryInfo(long device, struct memory *memory) {
    *memory = (struct memory){80ULL << 30, 77ULL << 30, 3ULL << 30};
    return SUCCESS;
}

/* The first card has the process that FAKE_NVML_PID names, in both lists, and one that is not visible from here.
 * Under MIG the lists need privileges. */
static int list(long device, unsigned *count, struct process *found, unsigned length) {
    const char *pid = getenv("FAKE_NVML_PID");
    if (is("old driver")) return FUNCTION_NOT_FOUND;
    if (device == 3 && !is("no persistence")) return NO_PERMISSION;
    unsigned room = *count;
    *count = pid && device == 1 ? length : 0;
    if (room < *count) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++)
        found[i] = i ? (struct process){2000000000 + i, -1ULL} : (struct process){atoi(pid), 3ULL << 29};
    return SUCCESS;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long device, unsigned *count, struct process *found) {
    return list(device, count, found, 1);
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(long device, unsigned *count, struct process *found) {
    return list(device, count, found, is("crowded") ? 500 : 2);
}

/* Only that process works. The rest of the list was never set, as some drivers leave it. */
int nvmlDeviceGetProcessUtilization(long device, struct work *found, unsigned *count, unsigned long long since) {
    if (is("crowded")) return NOT_FOUND;
    *count = 3;
    if (!found) return INSUFFICIENT_SIZE;
    found[0] = (struct work){atoi(getenv("FAKE_NVML_PID")), since + 1, 88};
    found[1] = (struct work){2000000001, 0, 4000000};
    return SUCCESS;
}
