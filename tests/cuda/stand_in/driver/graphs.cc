// Captures of one stream, and the graphs that they give.
#include <pthread.h>

#include "state.h"

struct CUgraph_st {
  CUcontext context;
  std::vector<Work> work;
};

struct CUgraphExec_st : CUgraph_st {};

static Handles<CUgraph_st> graphs;
static Handles<CUgraphExec_st> executables;

void forbid_in(Capture* capture, CUresult status, const char* reason) {
  if (!capture) return;
  capture->is_invalid = true;
  throw Refusal{status, reason};
}

// For the calls that CUDA names potentially unsafe.
void require_no_strict_capture() {
  for (CUstream stream : streams) {
    Capture* capture = stream->capture.get();
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    if (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL || capture->thread == pthread_self())
      forbid_in(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "only a relaxed capture allows it");
  }
}

API CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  ENTRY(context, {
    CUstream stream = own_stream(handle);
    require(stream != current()->default_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the default stream cannot be captured");
    require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
    require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE, "unknown mode");
    stream->capture = std::make_shared<Capture>(Capture{mode, pthread_self()});
  });
}

API CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  ENTRY(context, {
    require_current(streams.checked(stream)->context);
    std::shared_ptr<Capture> capture = std::move(stream->capture);
    *graph = nullptr;
    require(bool(capture), CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == pthread_self(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    require(!capture->is_invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            "an earlier error ended this capture");
    *graph = graphs.add({current(), capture->work});
  });
}

API CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                         unsigned long long flags) {
  ENTRY(context, {
    require(!flags, CUDA_ERROR_NOT_SUPPORTED, "the stand-in takes no flags here");
    require_current(graphs.checked(graph)->context);
    *executable = executables.add({*graph});
  });
}

API CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  ENTRY(context, {
    CUstream stream = own_stream(handle);
    require_current(executables.checked(executable)->context);
    forbid_in(stream->capture.get(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
              "a graph cannot be launched into a capture");
    for (const Work& work : executable->work) {
      enqueue(stream, work);
      if (work.launch) launches.back().is_graphed = true;
    }
  });
}

API CUresult cuGraphDestroy(CUgraph graph) { ENTRY(context, { graphs.destroy(graph); }); }

API CUresult cuGraphExecDestroy(CUgraphExec executable) {
  ENTRY(context, { executables.destroy(executable); });
}

API int standInIsCapturing() {
  bool is_capturing = false;
  entry(__func__, Needs::context, [&] {
    for (CUstream stream : streams) is_capturing |= stream->context == current() && stream->capture;
  });
  return is_capturing;
}
