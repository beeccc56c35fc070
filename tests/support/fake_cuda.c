/* Stands in for NVIDIA's driver. A GPU's state is the text of the file $FAKE_GPUS/<its id>.
 * It needs no CUDA headers. tests/cuda_simulated adds a runtime to it, for a CUDA build of torch. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int gpu_is(const char *state) {
  char path[4096], found[32] = "";
  snprintf(path, sizeof path, "%s/%s", getenv("FAKE_GPUS"), getenv("CUDA_VISIBLE_DEVICES"));
  FILE *file = fopen(path, "r");
  if (file) {
    fgets(found, sizeof found, file);
    fclose(file);
  }
  return strstr(found, state) != NULL;
}

static int number_in(const char *variable, int otherwise) {
  return getenv(variable) ? atoi(getenv(variable)) : otherwise;
}

int cuInit(unsigned flags) {
  int exists = number_in("CUDA_VISIBLE_DEVICES", 0) < number_in("FAKE_GPU_COUNT", 8);
  return exists && !gpu_is("gone") ? 0 : 100;
}

/* The newest CUDA that the driver supports: 12040 is 12.4. */
int cuDriverGetVersion(int *version) {
  *version = number_in("FAKE_DRIVER_CUDA", 13000);
  return 0;
}

int cuDeviceGet(int *device, int ordinal) { return *device = 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum { COMPUTE_MODE = 20, CAPABILITY_MAJOR = 75, EXCLUSIVE_PROCESS = 3 };
  *value = attribute == CAPABILITY_MAJOR ? 9 : 0;
  if (attribute == COMPUTE_MODE && gpu_is("exclusive")) *value = EXCLUSIVE_PROCESS;
  return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
  return gpu_is("taken") ? 46 : gpu_is("full") ? 2 : 0;
}

int cuGetErrorString(int status, const char **text) {
  *text = status == 100 ? "no CUDA-capable device is detected" : "busy or unavailable";
  return 0;
}
