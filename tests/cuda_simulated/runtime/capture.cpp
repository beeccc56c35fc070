// Streams, events and graphs, with the rules of stream capture.
#include <memory>
#include <set>
#include <thread>

#include "simulation.h"

// CUDA's headers leave these four types opaque, for the runtime to define.

struct CUgraph_st {
  std::vector<Operation> operations;
  int device;
};

struct CUgraphExec_st : CUgraph_st {};

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  cudaStream_t origin;
  cudaGraph_t graph;
  std::set<cudaStream_t> streams;  // The origin, and those that have waited for its events.
  bool invalidated = false;
};

struct CUstream_st {
  int device;
  std::shared_ptr<Capture> capture;
};

struct CUevent_st {
  bool recorded = false;
  std::shared_ptr<Capture> capture;  // The one in which it was last recorded.
};

static auto &open_captures = *new std::set<std::shared_ptr<Capture>>;
static thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

static bool is_default(cudaStream_t stream) {
  return !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

static std::shared_ptr<Capture> capture_of(cudaStream_t stream) {
  return is_default(stream) ? nullptr : stream->capture;
}

static cudaError_t invalidate(Capture &capture, const std::string &rule,
                              cudaError_t error = cudaErrorStreamCaptureUnsupported) {
  capture.invalidated = true;
  return broken_rule(rule, error);
}

cudaError_t check_unsafe_call(const char *name) {
  count(name);
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  for (auto &capture : open_captures) {
    if (capture->thread == std::this_thread::get_id()) {
      if (capture->mode != cudaStreamCaptureModeRelaxed)
        return invalidate(*capture, std::string(name) + " in a thread that is capturing");
    } else if (capture->mode == cudaStreamCaptureModeGlobal &&
               thread_mode == cudaStreamCaptureModeGlobal) {
      return invalidate(*capture, std::string(name) + " during another thread's global capture");
    }
  }
  return cudaSuccess;
}

cudaError_t enqueue(cudaStream_t stream, Operation operation) {
  return api_call([&] {
    auto capture = capture_of(stream);
    if (!capture) {
      count(is_default(stream) ? "operations on the default stream" : "eager operations");
      if (operation.effect) operation.effect();
      return cudaSuccess;  // The operation's own failure shows in later calls, as on a GPU.
    }
    if (capture->invalidated) return cudaErrorStreamCaptureInvalidated;
    count("captured operations");
    capture->graph->operations.push_back(std::move(operation));
    return cudaSuccess;
  });
}

// Streams

EXPORT cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
  *stream = new CUstream_st{current_device(), nullptr};
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}

EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return api_call([&] {
    if (auto capture = capture_of(stream))
      return invalidate(*capture, "a wait for a stream that is capturing");
    return check_unsafe_call("cudaStreamSynchronize");
  });
}

EXPORT cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

EXPORT cudaError_t cudaDeviceSynchronize() {
  return api_call([&] {
    count("cudaDeviceSynchronize");
    cudaError_t error = cudaSuccess;
    for (auto &capture : open_captures)
      if (capture->graph->device == current_device())
        error = invalidate(*capture, "a wait for the whole device during a capture");
    return error;
  });
}

// Events

EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
  return api_call([&] {
    *event = new CUevent_st;
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return api_call([&] {
    delete event;
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return api_call([&] {
    *event = {true, capture_of(stream)};
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

static cudaError_t ask_about(cudaEvent_t event, const char *call) {
  return api_call([&] {
    if (!event->capture) return check_unsafe_call(call);
    return invalidate(*event->capture, std::string(call) + " of a captured event",
                      cudaErrorCapturedEvent);
  });
}

EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) { return ask_about(event, "cudaEventQuery"); }

EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return ask_about(event, "cudaEventSynchronize");
}

// A stream that waits for a captured event joins that capture.
EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return api_call([&] {
    auto of_stream = capture_of(stream), of_event = event->capture;
    if (!open_captures.count(of_event)) {
      if (!of_stream || !event->recorded || flags == cudaEventWaitExternal) return cudaSuccess;
      return invalidate(*of_stream, "a capture waits for work outside it",
                        cudaErrorStreamCaptureIsolation);
    }
    if (is_default(stream))
      return invalidate(*of_event, "the default stream waits for a capture",
                        cudaErrorStreamCaptureImplicit);
    if (of_stream && of_stream != of_event)
      return invalidate(*of_stream, "a capture waits for another", cudaErrorStreamCaptureMerge);
    stream->capture = of_event;
    of_event->streams.insert(stream);
    return cudaSuccess;
  });
}

// Capture

EXPORT cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
  std::swap(thread_mode, *mode);
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return api_call([&] {
    static unsigned long long last_id = 0;
    if (is_default(stream))
      return broken_rule("a capture of the default stream", cudaErrorStreamCaptureUnsupported);
    if (stream->capture)
      return broken_rule("a capture of a stream that is capturing", cudaErrorIllegalState);
    auto graph = new CUgraph_st{{}, stream->device};
    stream->capture = std::make_shared<Capture>(
        Capture{++last_id, mode, std::this_thread::get_id(), stream, graph, {stream}});
    open_captures.insert(stream->capture);
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  return api_call([&] {
    *graph = nullptr;
    auto capture = capture_of(stream);
    if (!capture || capture->origin != stream)
      return broken_rule("the end of a capture that this stream did not begin",
                         cudaErrorIllegalState);
    if (capture->mode != cudaStreamCaptureModeRelaxed &&
        capture->thread != std::this_thread::get_id())
      return invalidate(*capture, "another thread ends a capture",
                        cudaErrorStreamCaptureWrongThread);
    for (cudaStream_t member : capture->streams) member->capture = nullptr;
    open_captures.erase(capture);
    if (capture->invalidated) return cudaErrorStreamCaptureInvalidated;
    record("capture", std::to_string(capture->graph->operations.size()) + " operations");
    *graph = capture->graph;
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status,
                                            unsigned long long *id, cudaGraph_t *graph,
                                            const cudaGraphNode_t **, const cudaGraphEdgeData **,
                                            size_t *dependencies) {
  return api_call([&] {
    auto capture = capture_of(stream);
    *status = cudaStreamCaptureStatusNone;
    if (!capture) return cudaSuccess;
    *status =
        capture->invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    if (id) *id = capture->id;
    if (graph) *graph = capture->graph;
    if (dependencies) *dependencies = 0;
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

// Graphs

EXPORT cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *, size_t *count) {
  *count = graph->operations.size();
  return cudaSuccess;
}

EXPORT cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                                 unsigned long long) {
  return api_call([&] {
    count("graphs made");
    *executable = new CUgraphExec_st{*graph};
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return api_call([&] {
    delete graph;
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return api_call([&] {
    count("graphs destroyed");
    delete executable;
    return cudaSuccess;
  });
}

EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return api_call([&] {
    if (auto capture = capture_of(stream))
      return invalidate(*capture, "a replay on a stream that is capturing");
    count("replays");
    if (!open_captures.empty()) count("replays beside a capture");
    for (const Operation &operation : executable->operations) {
      for (const void *address : operation.memory)
        if (!is_allocated(address))
          return fatal_error() =
                     broken_rule(std::string("a graph's ") + operation.name + " uses freed memory",
                                 cudaErrorIllegalAddress);
      if (operation.effect) operation.effect();
    }
    return cudaSuccess;
  });
}
