// A CUDA runtime with no GPU, loaded ahead of NVIDIA's so that torch calls it instead.
//
// Memory is host memory, and copies and fills are real. Other kernels do nothing. All work is done
// by the time its call returns. The rules of stream capture are those of CUDA's programming guide.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

// A kernel, a copy or a library's call, as a stream runs it or a graph keeps it.
struct Operation {
  const char *name;
  std::function<void()> effect = nullptr;
  std::vector<const void *> memory = {};  // What must still be allocated when a graph replays it.
};

// process.cpp

extern thread_local cudaError_t last_error;
std::recursive_mutex &runtime_lock();
// Once this is set, every call in the process fails with it, as after a device-side assert.
cudaError_t &fatal_error();
// Adds one to a count that the process can read back.
void count(const char *event);
// Also writes the event to the journal that all processes share.
void record(const char *event, const std::string &detail = "");
cudaError_t broken_rule(const std::string &rule, cudaError_t error);
EXPORT int simulation_lacks(const char *function);

// Runs the body of one call of the runtime's API.
template <class Body>
cudaError_t api_call(Body body) {
  std::lock_guard guard(runtime_lock());
  cudaError_t error = fatal_error() ? fatal_error() : body();
  if (error) last_error = error;
  return error;
}

// devices.cpp

int current_device();
size_t device_capacity();

// memory.cpp

bool is_allocated(const void *address);

// capture.cpp

// Runs the operation, or adds it to the graph that the stream is capturing.
cudaError_t enqueue(cudaStream_t stream, Operation operation);
// For the calls that a capture forbids unless its mode is relaxed, such as cudaMalloc.
cudaError_t check_unsafe_call(const char *name);

// tests/support/fake_cuda.c

extern "C" int cuInit(unsigned flags);
extern "C" int cuDriverGetVersion(int *version);
extern "C" int gpu_is(const char *state);
