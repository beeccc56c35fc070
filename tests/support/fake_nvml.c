/* Stands in for NVIDIA's management library. Each line of the file $FAKE_NVML is a GPU:
 * its UUID, its model, how busy it is in percent (-1 if it does not tell), and its bytes in use. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6 };

static struct gpu {
  char uuid[64], model[64];
  int percent;
  unsigned long long used;
} gpus[8];
static unsigned count;

int nvmlInit_v2() {
  FILE *file = fopen(getenv("FAKE_NVML"), "r");
  for (struct gpu *g = gpus; fscanf(file, "%63s %63s %d %llu", g->uuid, g->model, &g->percent, &g->used) == 4; g++) count++;
  return fclose(file);
}

int nvmlDeviceGetCount_v2(unsigned *found) {
  *found = count;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct gpu **handle) {
  *handle = gpus + index;
  return index < count ? 0 : INVALID_ARGUMENT;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct gpu **handle) {
  for (*handle = gpus; *handle < gpus + count; ++*handle)
    if (!strcmp((*handle)->uuid, uuid)) return 0;
  return NOT_FOUND;
}

int nvmlDeviceGetName(struct gpu *gpu, char *name, unsigned size) {
  strncpy(name, gpu->model, size);
  return 0;
}

int nvmlDeviceGetUtilizationRates(struct gpu *gpu, unsigned kernels_and_memory[2]) {
  kernels_and_memory[0] = gpu->percent;
  kernels_and_memory[1] = 1;
  return gpu->percent < 0 ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetMemoryInfo(struct gpu *gpu, unsigned long long total_free_used[3]) {
  total_free_used[0] = 80ULL << 30;
  total_free_used[1] = total_free_used[0] - gpu->used;
  total_free_used[2] = gpu->used;
  return 0;
}
