// What a whole process shares: its lock, its errors, and the record of what it did.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>

#include "simulation.h"

thread_local cudaError_t last_error = cudaSuccess;

// State is never destroyed, here or in the other files: torch still calls us as the process exits.
static auto &counts = *new std::map<std::string, long, std::less<>>;

std::recursive_mutex &runtime_lock() {
  static auto &lock = *new std::recursive_mutex;
  return lock;
}

cudaError_t &fatal_error() {
  static cudaError_t error = cudaSuccess;
  return error;
}

void count(const char *event) {
  std::lock_guard guard(runtime_lock());
  auto found = counts.find(event);
  ++(found == counts.end() ? counts[event] : found->second);
}

void record(const char *event, const std::string &detail) {
  count(event);
  const char *folder = getenv("FAKE_GPUS"), *gpus = getenv("CUDA_VISIBLE_DEVICES");
  if (FILE *journal = folder ? fopen((std::string(folder) + "/journal").c_str(), "a") : nullptr) {
    fprintf(journal, "%d\t%s\t%s\t%s\n", getpid(), gpus ? gpus : "all", event, detail.c_str());
    fclose(journal);
  }
}

cudaError_t broken_rule(const std::string &rule, cudaError_t error) {
  record("broken rule", rule);
  fprintf(stderr, "Simulated CUDA, broken rule: %s\n", rule.c_str());
  return error;
}

EXPORT cudaError_t cudaPeekAtLastError() { return fatal_error() ? fatal_error() : last_error; }

EXPORT cudaError_t cudaGetLastError() {
  cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

// Each function that torch links to and we do not define ends here. See simulator.py.
EXPORT int simulation_lacks(const char *function) {
  return last_error =
             broken_rule(std::string(function) + " is not simulated", cudaErrorNotSupported);
}

// A line for each count: its name, a tab and its value.
EXPORT const char *simulation_counts() {
  std::lock_guard guard(runtime_lock());
  static thread_local std::string text;
  text.clear();
  for (auto &[event, times] : counts) text += event + "\t" + std::to_string(times) + "\n";
  return text.c_str();
}
