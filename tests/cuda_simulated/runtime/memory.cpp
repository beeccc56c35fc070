// Device and pinned memory. Pages cost nothing until they are written to, and no address is used
// twice, so a pointer to freed memory is always known for one. Each process has a GPU's whole size.
#include <sys/mman.h>

#include <cstring>
#include <map>

#include "simulation.h"

static const int HOST = -1;

struct Block {
  size_t size;
  int device;  // HOST for pinned memory.
};

static auto &blocks = *new std::map<const char *, Block>;
static auto &bytes_in_use = *new std::map<int, size_t>;

static const Block *block_at(const void *address) {
  auto after = blocks.upper_bound(static_cast<const char *>(address));
  if (after == blocks.begin()) return nullptr;
  auto &[start, block] = *std::prev(after);
  return address < start + block.size ? &block : nullptr;
}

bool is_allocated(const void *address) { return block_at(address); }

static void *map_pages(void *where, size_t size, int access) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (where ? MAP_FIXED : 0);
  return mmap(where, size + 1, access, flags, -1, 0);
}

static cudaError_t allocate(const char *call, void **address, size_t size, int device) {
  return api_call([&] {
    if (cudaError_t error = check_unsafe_call(call)) return error;
    bool fits = device == HOST || bytes_in_use[device] + size <= device_capacity();
    void *pages = fits ? map_pages(nullptr, size, PROT_READ | PROT_WRITE) : MAP_FAILED;
    if (pages == MAP_FAILED) {
      record("out of memory");
      return cudaErrorMemoryAllocation;
    }
    blocks[static_cast<char *>(*address = pages)] = {size, device};
    bytes_in_use[device] += size;
    return cudaSuccess;
  });
}

static cudaError_t release(const char *call, void *address) {
  return api_call([&] {
    if (!address) return cudaSuccess;
    if (cudaError_t error = check_unsafe_call(call)) return error;
    auto found = blocks.find(static_cast<char *>(address));
    if (found == blocks.end()) return broken_rule("memory was freed twice", cudaErrorInvalidValue);
    bytes_in_use[found->second.device] -= found->second.size;
    map_pages(address, found->second.size, PROT_NONE);
    blocks.erase(found);
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaMalloc(void **address, size_t size) {
  return allocate("cudaMalloc", address, size, current_device());
}

EXPORT cudaError_t cudaHostAlloc(void **address, size_t size, unsigned) {
  return allocate("cudaHostAlloc", address, size, HOST);
}

EXPORT cudaError_t cudaFree(void *address) { return release("cudaFree", address); }
EXPORT cudaError_t cudaFreeHost(void *address) { return release("cudaFreeHost", address); }

EXPORT cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  return api_call([&] {
    *total = device_capacity();
    *free = *total - bytes_in_use[current_device()];
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *found, const void *address) {
  return api_call([&] {
    *found = {};
    if (const Block *block = block_at(address)) {
      found->type = block->device == HOST ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
      found->device = std::max(block->device, 0);
    }
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind,
                                   cudaStream_t stream) {
  return enqueue(stream, {"copy", [=] { memmove(to, from, size); }, {to, from}});
}

EXPORT cudaError_t cudaMemcpyPeerAsync(void *to, int, const void *from, int, size_t size,
                                       cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

EXPORT cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
  return enqueue(stream, {"fill", [=] { memset(to, value, size); }, {to}});
}
