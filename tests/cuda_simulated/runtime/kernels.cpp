// torch's own kernels. They do nothing, except that a fill fills and `torch._assert_async` fails.
#include <cstring>
#include <unordered_map>

#include "simulation.h"

// Each kernel's name, by the address of the host function that stands for it.
static std::unordered_map<const void *, const char *> &kernel_names() {
  static auto &names = *new std::unordered_map<const void *, const char *>;
  return names;
}

// Without this, `torch.zeros` would hold whatever its memory held before, which may be NaN.
// The kernel's arguments are the number of elements, the value and the address.
static Operation fill(size_t element_size, void **arguments) {
  int elements = *static_cast<int *>(arguments[0]);
  std::string value(static_cast<char *>(arguments[1]), element_size);
  char *start = *static_cast<char **>(arguments[2]);
  auto effect = [=] {
    if (value.find_first_not_of('\0') == value.npos)
      memset(start, 0, elements * element_size);
    else
      for (int i = 0; i < elements; ++i) value.copy(start + i * element_size, element_size);
  };
  return {"fill", effect, {start}};
}

static void fail_assertion() {
  record("device-side assert");
  fatal_error() = cudaErrorAssert;
}

// The name is mangled: f, d and l stand for float, double and long.
static Operation operation_of(const char *name, void **arguments) {
  if (strstr(name, "_assert_async")) return {name, fail_assertion};
  if (strstr(name, "FillFunctorI") && strstr(name, "vectorized_elementwise_kernel")) {
    if (strstr(name, "FillFunctorIfE")) return fill(4, arguments);
    if (strstr(name, "FillFunctorIdE") || strstr(name, "FillFunctorIlE")) return fill(8, arguments);
  }
  return {name};
}

EXPORT cudaError_t cudaLaunchKernel(const void *kernel, dim3, dim3, void **arguments, size_t,
                                    cudaStream_t stream) {
  std::lock_guard guard(runtime_lock());
  const char *name = kernel_names().try_emplace(kernel, "kernel").first->second;
  return enqueue(stream, operation_of(name, arguments));
}

EXPORT cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *launch, const void *kernel,
                                       void **arguments) {
  return cudaLaunchKernel(kernel, {}, {}, arguments, 0, launch->stream);
}

EXPORT cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->ptxVersion = attributes->binaryVersion = 90;
  attributes->numRegs = 32;
  return cudaSuccess;
}

EXPORT cudaError_t cudaFuncSetAttribute(const void *, cudaFuncAttribute, int) {
  return cudaSuccess;
}

EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *,
                                                                          int, size_t, unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

// nvcc's code calls these as a library loads, and for each `kernel<<<…>>>(…)`.

EXPORT void **__cudaRegisterFatBinary(void *) {
  static void *handle;
  return &handle;
}

EXPORT void __cudaRegisterFatBinaryEnd(void **) {}
EXPORT void __cudaUnregisterFatBinary(void **) {}
EXPORT void __cudaRegisterVar() {}
EXPORT char __cudaInitModule(void **) { return 1; }

EXPORT void __cudaRegisterFunction(void **, const void *kernel, char *, const char *name) {
  std::lock_guard guard(runtime_lock());
  kernel_names()[kernel] = name;
}

static thread_local cudaLaunchConfig_t next_launch;

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared,
                                            cudaStream_t stream) {
  next_launch = {grid, block, shared, stream, nullptr, 0};
  return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared,
                                              cudaStream_t *stream) {
  *grid = next_launch.gridDim;
  *block = next_launch.blockDim;
  *shared = next_launch.dynamicSmemBytes;
  *stream = next_launch.stream;
  return cudaSuccess;
}

EXPORT cudaError_t __cudaGetKernel(const void **kernel, const void *host_function) {
  *kernel = host_function;
  return cudaSuccess;
}

EXPORT cudaError_t __cudaLaunchKernel(const void *kernel, dim3, dim3, void **arguments, size_t,
                                      cudaStream_t stream) {
  return cudaLaunchKernel(kernel, {}, {}, arguments, 0, stream);
}
