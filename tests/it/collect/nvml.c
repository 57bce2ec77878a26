/* A constructed stand-in for NVML, with two GPUs. The first raises one XID 63. The second cannot be
   registered for events, and falls off the bus after a few seconds. A handle is the index plus one. */

#include <stdint.h>
#include <stdio.h>

enum { OK = 0, NOT_SUPPORTED = 3, TIMEOUT = 10, GPU_IS_LOST = 15, XID_EVENT = 8 };
typedef uintptr_t Handle;
struct Memory { unsigned version; unsigned long long total, reserved, free, used; };
struct Event { Handle device; unsigned long long type, data; unsigned gpu_instance, compute_instance; };

static int samples;

static int status(Handle gpu) { return gpu == 2 && samples > 3 ? GPU_IS_LOST : OK; }

int nvmlInit_v2(void) { return OK; }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "580.65.06"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *gpu) { *gpu = index + 1; return OK; }
int nvmlDeviceGetUUID(Handle gpu, char *text, unsigned size) { snprintf(text, size, "GPU-%d", (int)gpu); return status(gpu); }
int nvmlDeviceGetName(Handle gpu, char *text, unsigned size) { snprintf(text, size, "Constructed GPU"); return status(gpu); }
int nvmlDeviceGetUtilizationRates(Handle gpu, unsigned *percent) { percent[0] = 87; percent[1] = 40; return status(gpu); }
int nvmlDeviceGetTemperature(Handle gpu, int sensor, unsigned *celsius) { *celsius = 71; return status(gpu); }
int nvmlDeviceGetPowerUsage(Handle gpu, unsigned *milliwatts) { *milliwatts = 312500; return status(gpu); }
int nvmlDeviceGetClockInfo(Handle gpu, int clock, unsigned *megahertz) { *megahertz = clock == 1 ? 1755 : 0; return status(gpu); }

int nvmlDeviceGetMemoryInfo_v2(Handle gpu, struct Memory *memory) {
    samples += gpu == 1;
    memory->total = 80ULL << 30;
    memory->used = 20ULL << 30;
    return status(gpu);
}

int nvmlEventSetCreate(Handle *set) { *set = 1; return OK; }
int nvmlEventSetFree(Handle set) { return OK; }
int nvmlDeviceRegisterEvents(Handle gpu, unsigned long long types, Handle set) { return gpu == 1 ? OK : NOT_SUPPORTED; }

int nvmlEventSetWait_v2(Handle set, struct Event *event, unsigned timeout_ms) {
    static int was_raised;
    if (was_raised++) return TIMEOUT;
    *event = (struct Event){.device = 1, .type = XID_EVENT, .data = 63};
    return OK;
}
