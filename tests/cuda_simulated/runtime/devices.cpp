// The GPUs, as the runtime, the driver and NVML describe them.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <sstream>

#include "simulation.h"

static const char NAME[] = "Simulated GPU";
static const int MAJOR = 9, MINOR = 0, MULTIPROCESSORS = 132;

static thread_local int device_in_use = 0;

int current_device() { return device_in_use; }
size_t device_capacity() { return size_t{16} << 30; }

static int installed_gpus() {
  const char *count = getenv("FAKE_GPU_COUNT");
  return count ? atoi(count) : 1;
}

// As in CUDA, the list ends at its first entry that names no GPU.
static int visible_gpus() {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (!visible) return installed_gpus();
  std::istringstream list(visible);
  int found = 0;
  for (int gpu; list >> gpu && 0 <= gpu && gpu < installed_gpus(); list.ignore()) ++found;
  return found;
}

// A process sees the GPUs that were visible at its first call, and its forks cannot use CUDA.
EXPORT cudaError_t cudaGetDeviceCount(int *count) {
  std::lock_guard guard(runtime_lock());
  static pid_t started_in = 0;
  static int gpus = 0;
  int driver_version;
  *count = 0;
  cuDriverGetVersion(&driver_version);
  if (driver_version / 1000 < CUDART_VERSION / 1000)
    return last_error = cudaErrorInsufficientDriver;
  if (!started_in) {
    started_in = getpid();
    gpus = cuInit(0) == 0 ? visible_gpus() : 0;
    const char *queues = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    if (gpus) record("start", std::string(queues ? queues : "8") + " queues");
  }
  if (started_in != getpid())
    return last_error = broken_rule("CUDA was started before a fork", cudaErrorInitializationError);
  *count = gpus;
  return gpus ? cudaSuccess : last_error = cudaErrorNoDevice;
}

EXPORT cudaError_t cudaGetDevice(int *device) {
  *device = device_in_use;
  return cudaSuccess;
}

EXPORT cudaError_t cudaSetDevice(int device) {
  int gpus;
  if (cudaError_t error = cudaGetDeviceCount(&gpus)) return error;
  if (device < 0 || device >= gpus) return last_error = cudaErrorInvalidDevice;
  device_in_use = device;
  return cudaSuccess;
}

EXPORT cudaError_t cudaDriverGetVersion(int *version) {
  cuDriverGetVersion(version);
  return cudaSuccess;
}

EXPORT cudaError_t cudaRuntimeGetVersion(int *version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

// The sizes are an H100's. torch divides by some of them to shape its launches.
EXPORT cudaError_t cudaGetDeviceProperties(cudaDeviceProp *gpu, int) {
  *gpu = {};
  strcpy(gpu->name, NAME);
  gpu->major = MAJOR;
  gpu->minor = MINOR;
  gpu->totalGlobalMem = device_capacity();
  gpu->multiProcessorCount = MULTIPROCESSORS;
  gpu->warpSize = 32;
  gpu->maxThreadsPerBlock = 1024;
  gpu->maxThreadsPerMultiProcessor = 2048;
  gpu->maxBlocksPerMultiProcessor = 32;
  gpu->sharedMemPerBlock = 48 << 10;
  gpu->sharedMemPerBlockOptin = 227 << 10;
  gpu->sharedMemPerMultiprocessor = 228 << 10;
  gpu->regsPerBlock = gpu->regsPerMultiprocessor = 65536;
  gpu->l2CacheSize = 50 << 20;
  gpu->maxThreadsDim[0] = gpu->maxThreadsDim[1] = 1024;
  gpu->maxThreadsDim[2] = 64;
  gpu->maxGridSize[0] = INT32_MAX;
  gpu->maxGridSize[1] = gpu->maxGridSize[2] = 65535;
  return cudaSuccess;
}

EXPORT cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = MAJOR; break;
    case cudaDevAttrComputeCapabilityMinor: *value = MINOR; break;
    case cudaDevAttrMultiProcessorCount: *value = MULTIPROCESSORS; break;
    default: *value = 1024;  // The others that torch asks for are limits on a launch.
  }
  return cudaSuccess;
}

EXPORT cudaError_t cudaDeviceCanAccessPeer(int *can, int, int) {
  *can = 0;
  return cudaSuccess;
}

// What torch needs of the driver beyond tests/support/fake_cuda.c. Each GPU's context is open.

EXPORT int cuDevicePrimaryCtxGetState(int, unsigned *flags, int *active) {
  *flags = 0;
  *active = 1;
  return 0;
}

EXPORT int cuCtxGetCurrent(const void **context) {
  *context = NAME;
  return 0;
}

EXPORT int cuLogsRegisterCallback() { return 0; }
EXPORT int cuLogsUnregisterCallback() { return 0; }

static int missing_driver_function() { return simulation_lacks("a function of the driver"); }

EXPORT cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned,
                                                    unsigned long long,
                                                    cudaDriverEntryPointQueryResult *result) {
  void *defined = dlsym(RTLD_DEFAULT, name);
  *function = defined ? defined : reinterpret_cast<void *>(missing_driver_function);
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

// NVML, through which Ray and torch count the GPUs. It works under a driver of any age.

EXPORT int nvmlInit() { return 0; }
EXPORT int nvmlInit_v2() { return 0; }
EXPORT int nvmlInitWithFlags(unsigned) { return 0; }
EXPORT int nvmlShutdown() { return 0; }

EXPORT int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = installed_gpus();
  return 0;
}

EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned, const void **handle) {
  *handle = NAME;
  return 0;
}

EXPORT int nvmlDeviceGetName(void *, char *name, unsigned size) {
  strncpy(name, NAME, size);
  return 0;
}

EXPORT int nvmlDeviceGetMemoryInfo(void *, unsigned long long total_free_used[3]) {
  total_free_used[0] = total_free_used[1] = device_capacity();
  total_free_used[2] = 0;
  return 0;
}

// To word an out-of-memory error, torch lists the GPU's processes, and insists on finding these.

EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char *, const void **handle) {
  return nvmlDeviceGetHandleByIndex_v2(0, handle);
}

EXPORT int nvmlDeviceGetComputeRunningProcesses(void *, unsigned *count) { return *count = 0; }
EXPORT int nvmlDeviceGetNvLinkRemoteDeviceType() { return simulation_lacks(__func__); }
EXPORT int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return simulation_lacks(__func__); }
EXPORT int nvmlSystemGetCudaDriverVersion_v2(int *version) { return cuDriverGetVersion(version); }
