// cuBLAS and cuDNN. A function declares its arguments only as far as the last that it reads.
#include "simulation.h"

using Unused = const void *;

static const int SUCCESS = 0;
static const int CUBLAS_NOT_INITIALIZED = 1, CUBLAS_EXECUTION_FAILED = 13;
static const int CUDNN_NOT_INITIALIZED = 1001, CUDNN_EXECUTION_FAILED = 5000;

struct Handle {
  cudaStream_t stream = nullptr;
  const void *workspace = nullptr;
};

// Making a handle allocates memory, so it must come before a capture.
static cudaError_t create(Handle **handle, const char *call) {
  *handle = new Handle;
  return api_call([&] { return check_unsafe_call(call); });
}

static int set_stream(Handle *handle, cudaStream_t stream) {
  *handle = {stream, nullptr};
  return SUCCESS;
}

static cudaError_t launch(const Handle &handle, const char *name,
                          std::function<void()> effect = nullptr) {
  Operation operation{name, effect};
  if (handle.workspace) operation.memory = {handle.workspace};
  return enqueue(handle.stream, operation);
}

// cuBLAS

EXPORT int cublasCreate_v2(Handle **handle) {
  return create(handle, "cublasCreate") ? CUBLAS_NOT_INITIALIZED : SUCCESS;
}

EXPORT int cublasLtCreate(Handle **handle) { return cublasCreate_v2(handle); }
EXPORT int cublasSetStream_v2(Handle *handle, cudaStream_t stream) {
  return set_stream(handle, stream);
}

EXPORT int cublasSetWorkspace_v2(Handle *handle, const void *workspace) {
  handle->workspace = workspace;
  return SUCCESS;
}

EXPORT int cublasGetMathMode(Handle *, int *mode) {
  *mode = 0;
  return SUCCESS;
}

#define CUBLAS_OPERATION(name)                                         \
  EXPORT int name(Handle *handle) {                                    \
    return launch(*handle, #name) ? CUBLAS_EXECUTION_FAILED : SUCCESS; \
  }

CUBLAS_OPERATION(cublasGemmEx)
CUBLAS_OPERATION(cublasGemmStridedBatchedEx)
CUBLAS_OPERATION(cublasSgemmStridedBatched)
CUBLAS_OPERATION(cublasSgemv_v2)

// The only arithmetic here is the plain product of square matrices, which `doctor --gpu` checks.
EXPORT int cublasSgemm_v2(Handle *handle, int transpose_a, int transpose_b, int m, int n, int k,
                          Unused, const float *a, int a_stride, const float *b, int b_stride,
                          Unused, float *product, int product_stride) {
  std::function<void()> multiply = [=] {
    for (int column = 0; column < n; ++column)
      for (int row = 0; row < m; ++row) {
        float sum = 0;
        for (int i = 0; i < k; ++i) sum += a[row + i * a_stride] * b[i + column * b_stride];
        product[row + column * product_stride] = sum;
      }
  };
  bool computed = m == n && n == k && !transpose_a && !transpose_b && !gpu_is("miscalculating");
  return launch(*handle, "cublasSgemm", computed ? multiply : nullptr) ? CUBLAS_EXECUTION_FAILED
                                                                       : SUCCESS;
}

EXPORT int cublasLtMatmulAlgoGetHeuristic(Unused, Unused, Unused, Unused, Unused, Unused, Unused,
                                          int, Unused, int *algorithms) {
  *algorithms = 1;
  return SUCCESS;
}

EXPORT int cublasLtMatmul(Unused, Unused, Unused, Unused, Unused, Unused, Unused, Unused, Unused,
                          Unused, Unused, Unused, Unused, const void *workspace, size_t,
                          cudaStream_t stream) {
  return launch({stream, workspace}, "cublasLtMatmul") ? CUBLAS_EXECUTION_FAILED : SUCCESS;
}

// cuDNN, by its version 7 interface, which is far smaller than the one that torch prefers

EXPORT int cudnnCreate(Handle **handle) {
  return create(handle, "cudnnCreate") ? CUDNN_NOT_INITIALIZED : SUCCESS;
}

EXPORT int cudnnSetStream(Handle *handle, cudaStream_t stream) {
  return set_stream(handle, stream);
}

#define CUDNN_OPERATION(name)                                         \
  EXPORT int name(Handle *handle) {                                   \
    return launch(*handle, #name) ? CUDNN_EXECUTION_FAILED : SUCCESS; \
  }

CUDNN_OPERATION(cudnnConvolutionForward)
CUDNN_OPERATION(cudnnConvolutionBackwardData)
CUDNN_OPERATION(cudnnConvolutionBackwardFilter)
CUDNN_OPERATION(cudnnBatchNormalizationForwardTrainingEx)
CUDNN_OPERATION(cudnnBatchNormalizationForwardInference)
CUDNN_OPERATION(cudnnBatchNormalizationBackwardEx)
CUDNN_OPERATION(cudnnSpatialTfGridGeneratorForward)
CUDNN_OPERATION(cudnnSpatialTfSamplerForward)

// As cudnnConvolutionFwdAlgoPerf_t and its two siblings.
struct Algorithm {
  int number = 1, status = SUCCESS;
  float time = 1;
  size_t memory = 0;
  int deterministic = 1, math_type = 0, reserved[3] = {};
};

#define ONE_ALGORITHM(name)                                                                    \
  EXPORT int name(Unused, Unused, Unused, Unused, Unused, int, int *count, Algorithm *found) { \
    *count = 1;                                                                                \
    *found = {};                                                                               \
    return SUCCESS;                                                                            \
  }

ONE_ALGORITHM(cudnnGetConvolutionForwardAlgorithm_v7)
ONE_ALGORITHM(cudnnGetConvolutionBackwardDataAlgorithm_v7)
ONE_ALGORITHM(cudnnGetConvolutionBackwardFilterAlgorithm_v7)

#define NO_WORKSPACE(name, ...)                \
  EXPORT int name(__VA_ARGS__, size_t *size) { \
    *size = 0;                                 \
    return SUCCESS;                            \
  }

NO_WORKSPACE(cudnnGetConvolutionForwardWorkspaceSize, Unused, Unused, Unused, Unused, Unused, int)
NO_WORKSPACE(cudnnGetConvolutionBackwardDataWorkspaceSize, Unused, Unused, Unused, Unused, Unused,
             int)
NO_WORKSPACE(cudnnGetConvolutionBackwardFilterWorkspaceSize, Unused, Unused, Unused, Unused, Unused,
             int)
NO_WORKSPACE(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, Unused, int, int, Unused, Unused)
NO_WORKSPACE(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, Unused, int, int, Unused,
             Unused, Unused, Unused, Unused)
NO_WORKSPACE(cudnnGetBatchNormalizationBackwardExWorkspaceSize, Unused, int, int, Unused, Unused,
             Unused, Unused, Unused, Unused, Unused)
