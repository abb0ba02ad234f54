/* The NVIDIA driver's edge, for a machine without one: built as both libcuda.so.1 and libnvidia-ml.so.1.
   FAKE_DRIVER is "old", "mismatch", "hang", or anything else for a healthy NVML with one GPU that CUDA cannot open. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is(const char* mode) { return strcmp(getenv("FAKE_DRIVER"), mode) == 0; }
static int cuda_version(void) { return is("old") ? 12020 : 13000; }

int cuDriverGetVersion(int* version) { *version = cuda_version(); return 0; }
int cuInit(unsigned flags) { return is("mismatch") ? 803 : 100; }

int nvmlInitWithFlags(unsigned flags)
{
    while (is("hang")) sleep(1);
    return is("mismatch") ? 18 : 0;
}
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) { *device = (void*)1; return 0; }
int nvmlDeviceGetName(void* device, char* name, unsigned size) { strcpy(name, "NVIDIA A100-SXM4-80GB"); return 0; }
int nvmlDeviceGetUUID(void* device, char* uuid, unsigned size) { strcpy(uuid, "GPU-11111111-2222"); return 0; }
int nvmlDeviceGetCudaComputeCapability(void* device, int* major, int* minor) { *major = 8; *minor = 0; return 0; }
int nvmlDeviceGetMemoryInfo(void* device, void* memory) { return 3; /* Not supported. */ }
int nvmlSystemGetCudaDriverVersion(int* version) { *version = cuda_version(); return 0; }
int nvmlSystemGetDriverVersion(char* version, unsigned size)
{
    strcpy(version, is("old") ? "535.104.05" : "580.65.06");
    return 0;
}
