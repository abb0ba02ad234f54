/* The NVIDIA driver's edge, for a machine without one: built as both libcuda.so.1 and libnvidia-ml.so.1.
   With -DSTATUS=803 it is a libcuda that never starts, such as one of another driver's. */
#include "settings.h"

#ifndef STATUS
#define STATUS number("FAKE_STATUS")
#endif
enum { NOT_SUPPORTED = 3, NOT_FOUND = 6 };

int cuDriverGetVersion(int* version) { *version = number("FAKE_CUDA"); return 0; }
int cuInit(unsigned flags) { return STATUS; }
int cuCtxGetCurrent(long* context) { *context = 8; return 0; }

extern int has_context[]; /* In runtime.c. */
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) { *active = has_context[device]; return 0; }

int nvmlInitWithFlags(unsigned flags)
{
    while (number("FAKE_HANGS")) sleep(1);
    return number("FAKE_NVML_STATUS");
}
int nvmlInit(void) { return nvmlInitWithFlags(0); }
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = number("FAKE_COUNT"); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long* device) { *device = index + 1; return 0; }
int nvmlDeviceGetUUID(long device, char* uuid, unsigned size) { uuid_of(device - 1, uuid); return 0; }
int nvmlSystemGetCudaDriverVersion(int* version) { return cuDriverGetVersion(version); }
int nvmlSystemGetDriverVersion(char* version, unsigned size) { strcpy(version, text("FAKE_DRIVER")); return 0; }

int nvmlDeviceGetMemoryInfo(long device, long* memory)
{
    if (!number("FAKE_NVML_GIB")) return NOT_SUPPORTED;
    memory[0] = memory[1] = (long)number("FAKE_NVML_GIB") << 30;
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char* wanted, long* device)
{
    char uuid[96];
    for (*device = 1; *device <= number("FAKE_COUNT"); ++*device) {
        uuid_of(*device - 1, uuid);
        if (!strcmp(uuid, wanted)) return 0;
    }
    return NOT_FOUND;
}

int nvmlDeviceGetName(long device, char* name, unsigned size)
{
    strcpy(name, getenv("FAKE_NVML_NAME") ?: text("FAKE_NAME"));
    return 0;
}

int nvmlDeviceGetCudaComputeCapability(long device, int* major, int* minor)
{
    *major = number("FAKE_ARCHITECTURE") / 10;
    *minor = number("FAKE_ARCHITECTURE") % 10;
    return 0;
}
