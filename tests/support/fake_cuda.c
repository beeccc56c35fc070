/* Stands in for NVIDIA's driver. A GPU's state is the text of the file $FAKE_GPUS/<its id>. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int is(const char *state) {
  char path[4096], found[32] = "";
  snprintf(path, sizeof path, "%s/%s", getenv("FAKE_GPUS"), getenv("CUDA_VISIBLE_DEVICES"));
  FILE *file = fopen(path, "r");
  if (file) {
    fgets(found, sizeof found, file);
    fclose(file);
  }
  return strstr(found, state) != NULL;
}

int cuInit(unsigned flags) { return is("gone") ? 100 : 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == 20 && is("exclusive") ? 3 : 0;
  return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
  return is("taken") ? 46 : is("full") ? 2 : 0;
}

int cuGetErrorString(int status, const char **text) {
  *text = status == 100 ? "no CUDA-capable device is detected" : "busy or unavailable";
  return 0;
}
