/* GPUs for the real torch, preloaded over the CUDA runtime, cuBLAS and NCCL.

   It finds devices as the driver does, and notes in FAKE_FOLDER/contexts each GPU on which a context is made.
   It computes nothing: a number that is read back is the one that dsdoctor's trial expects. */
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/file.h>

#include "settings.h"

#define MEMORY (80L << 30)

int has_context[MOST_GPUS];
static int visible[MOST_GPUS], count = -1, last_error;
static __thread int current;

static int named_by(const char* entry)
{
    char uuid[64], *end;
    long gpu = strtol(entry, &end, 10);
    if (end != entry) return gpu >= 0 && gpu < number("FAKE_COUNT") ? gpu : -1;
    for (gpu = 0; gpu < number("FAKE_COUNT"); gpu++) {
        uuid_of(gpu, uuid);
        if (strlen(entry) > 4 && strncmp(uuid, entry, strlen(entry)) == 0) return gpu;
    }
    return -1;
}

static int start(void)
{
    int (*init)(unsigned) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
    if (number("FAKE_CUDA") / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
    if (init(0)) return init(0);
    if (count < 0) {
        char* list = getenv("CUDA_VISIBLE_DEVICES") ? strdup(text("CUDA_VISIBLE_DEVICES")) : NULL;
        for (count = 0; count < number("FAKE_COUNT"); count++) {
            char* entry = getenv("CUDA_VISIBLE_DEVICES") ? strsep(&list, ",") ?: "" : NULL;
            if ((visible[count] = entry ? named_by(entry) : count) < 0) break;
        }
    }
    return count ? cudaSuccess : cudaErrorNoDevice;
}

static int make_context(int device)
{
    char path[4096];
    int gpu = visible[device];
    if (has_context[device]) return cudaSuccess;
    sprintf(path, "%s/contexts", text("FAKE_FOLDER"));
    dprintf(open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), "%d\n", gpu);
    if (is(gpu, "full")) return cudaErrorMemoryAllocation;
    if (is(gpu, "busy")) return cudaErrorDevicesUnavailable;
    if (is(gpu, "broken")) return cudaErrorECCUncorrectable;
    sprintf(path, "%s/gpu%d", text("FAKE_FOLDER"), gpu);
    if (number("FAKE_EXCLUSIVE") && flock(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666), LOCK_EX | LOCK_NB))
        return cudaErrorDevicesUnavailable;
    usleep(1000 * number("FAKE_CONTEXT_MS"));
    has_context[device] = 1;
    return cudaSuccess;
}

static int noted(int status) { return status ? last_error = status : cudaSuccess; }
static int in_context(void) { return noted(start() ?: make_context(current)); }

cudaError_t cudaPeekAtLastError(void) { return last_error; }
cudaError_t cudaGetLastError(void) { return __atomic_exchange_n(&last_error, 0, __ATOMIC_RELAXED); }
cudaError_t cudaDriverGetVersion(int* version) { *version = number("FAKE_CUDA"); return cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { *device = current; return noted(start()); }
cudaError_t cudaMalloc(void** memory, size_t size) { return in_context() ?: posix_memalign(memory, 512, size); }
cudaError_t cudaFree(void* memory) { free(memory); return in_context(); }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { *free = (*total = MEMORY) - (1 << 29); return in_context(); }

cudaError_t cudaGetDeviceCount(int* found)
{
    int status = start();
    *found = status ? 0 : count;
    return noted(status);
}

cudaError_t cudaSetDevice(int device)
{
    int status = start() ?: device < count ? make_context(device) : cudaErrorInvalidDevice;
    if (!status) current = device;
    return noted(status);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp* gpu, int device)
{
    long architecture = number("FAKE_ARCHITECTURE");
    *gpu = (struct cudaDeviceProp){
        .major = architecture / 10, .minor = architecture % 10, .totalGlobalMem = MEMORY, .warpSize = 32,
        .multiProcessorCount = 100, .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048,
        .maxGridSize = {1 << 30, 65535, 65535}, .maxThreadsDim = {1024, 1024, 64},
    };
    strcpy(gpu->name, text("FAKE_NAME"));
    return noted(start());
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream)
{
    const int64_t sum = 56;
    const float product = 1088;
    const uint16_t half_product = 0x6440;
    const void* expected = size == 8 ? (void*)&sum : size == 4 ? (void*)&product : size == 2 ? &half_product : from;
    memmove(to, kind == cudaMemcpyDeviceToHost ? expected : from, size);
    return in_context();
}

/* Whatever their arguments, these succeed, or answer with zero in the one that the number gives. */
#define SUCCEEDS(name) int fake_##name(void) __asm__(#name); int fake_##name(void) { return 0; }
#define RUNS(name) int fake_##name(void) __asm__(#name); int fake_##name(void) { return in_context(); }
#define ANSWERS(name, position, type, value) \
    int fake_##name(type* a, type* b, type* c) __asm__(#name); \
    int fake_##name(type* a, type* b, type* c) { *(position == 1 ? a : position == 2 ? b : c) = value; return 0; }

RUNS(cudaLaunchKernel) RUNS(cudaLaunchKernelExC) RUNS(__cudaLaunchKernel) RUNS(cudaMemsetAsync)
RUNS(cudaStreamSynchronize) RUNS(cudaDeviceSynchronize)
SUCCEEDS(__cudaGetKernel) SUCCEEDS(__cudaPushCallConfiguration) SUCCEEDS(__cudaPopCallConfiguration)
SUCCEEDS(cudaEventRecord) SUCCEEDS(cudaEventRecordWithFlags) SUCCEEDS(cudaEventQuery) SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaStreamWaitEvent) SUCCEEDS(cudaThreadExchangeStreamCaptureMode) SUCCEEDS(cudaDeviceGetStreamPriorityRange)
ANSWERS(cudaStreamIsCapturing, 2, int, 0) ANSWERS(cudaStreamGetCaptureInfo, 2, int, 0)
ANSWERS(cudaHostAlloc, 1, void*, calloc(1, (size_t)b))
ANSWERS(cudaEventCreateWithFlags, 1, long, 8) ANSWERS(cudaStreamCreateWithPriority, 1, long, 64)

ANSWERS(cublasCreate_v2, 1, long, 8) ANSWERS(cublasLtMatmulDescCreate, 1, long, 8)
ANSWERS(cublasLtMatrixLayoutCreate, 1, long, 8) ANSWERS(cublasLtMatmulPreferenceCreate, 1, long, 8)
SUCCEEDS(cublasSetStream_v2) SUCCEEDS(cublasSetWorkspace_v2) SUCCEEDS(cublasSetMathMode) SUCCEEDS(cublasSgemm_v2)
ANSWERS(cublasGetMathMode, 2, int, 0) SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
SUCCEEDS(cublasGemmEx) SUCCEEDS(cublasLtMatmul) SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute) SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatrixLayoutDestroy) SUCCEEDS(cublasLtMatmulPreferenceDestroy)
int cublasLtMatmulAlgoGetHeuristic(long a, long b, long c, long d, long e, long f, long g, int h, void* i, int* found)
{
    *found = 1;
    return 0;
}

/* NCCL's own ncclGetUniqueId runs, and chooses the network interface. */
ANSWERS(ncclCommInitRankConfig, 1, long, 8) ANSWERS(ncclCommGetAsyncError, 2, int, 0)
SUCCEEDS(ncclBcast) SUCCEEDS(ncclBroadcast) SUCCEEDS(ncclAllGather) SUCCEEDS(ncclCommAbort) SUCCEEDS(ncclCommDestroy)
SUCCEEDS(ncclCommFinalize) ANSWERS(ncclCommCount, 2, int, 1) ANSWERS(ncclCommUserRank, 2, int, 0)
int ncclCommSplit(long whole, int color, int key, long* part) { *part = 8; return 0; }
SUCCEEDS(ncclAllReduce) SUCCEEDS(ncclGroupStart) SUCCEEDS(ncclGroupEnd)
