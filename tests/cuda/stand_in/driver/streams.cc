// Streams and events. Nothing runs until the host waits, and then only what it waits for.
#include <chrono>

#include "state.h"

struct CUevent_st {
  CUcontext context;
  bool is_timed;
  Point point = {};
  std::shared_ptr<double> seconds = nullptr;
  bool was_queried = false, is_captured = false;
  std::weak_ptr<Capture> capture = {};
};

static Handles<CUevent_st> events;

bool Point::is_reached() const { return !stream || stream->finished >= count; }

static CUstream any_stream(CUstream handle) {
  bool is_default = !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
  return is_default ? current()->default_stream : streams.checked(handle);
}

CUstream own_stream(CUstream handle) {
  CUstream stream = any_stream(handle);
  require_current(stream->context);
  require(!stream->capture || !stream->capture->is_invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
          "an earlier error ended this capture");
  return stream;
}

static void add_step(CUstream stream, std::function<void()> run, Point after, bool is_work) {
  static size_t serial = 0;
  stream->steps.push_back({++serial, std::move(run), after, is_work});
}

void enqueue(CUstream stream, Work work) {
  if (stream->capture) return stream->capture->work.push_back(std::move(work));
  if (work.launch) launches.push_back(*work.launch);
  add_step(stream, std::move(work.run), {}, true);
}

using Goals = std::map<CUstream, size_t>;

static void add_goal(Goals& goals, Point point) {
  if (point.is_reached()) return;
  size_t from = std::max(goals[point.stream], point.stream->finished);
  goals[point.stream] = std::max(from, point.count);
  for (size_t n = from; n < point.count; ++n)
    add_goal(goals, point.stream->steps[n - point.stream->finished].after);
}

// Of the steps that may run, the one that was queued last: the order that a program least expects.
static CUstream next_stream(const Goals& goals) {
  CUstream next = nullptr;
  for (auto [stream, count] : goals) {
    if (stream->finished >= count || !stream->steps.front().after.is_reached()) continue;
    if (!next || stream->steps.front().serial > next->steps.front().serial) next = stream;
  }
  return next;
}

// Whether it ran any work.
static bool reach(const std::vector<Point>& points) {
  Goals goals;
  for (Point point : points) add_goal(goals, point);
  bool has_worked = false;
  CUcontext context = nullptr;
  while (CUstream stream = next_stream(goals)) {
    if (stream->context != context) close_memory();
    context = stream->context;
    if (context->fault.status) break;
    Step step = std::move(stream->steps.front());
    stream->steps.pop_front();
    ++stream->finished;
    has_worked |= step.is_work;
    auto start = std::chrono::steady_clock::now();
    try {
      if (step.run) step.run();
    } catch (const Refusal& fault) {
      context->fault = fault;
    }
    std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    stream->busy_seconds += taken.count();
  }
  close_memory();
  for (auto [stream, _] : goals)
    if (stream->context->fault.status) throw stream->context->fault;
  return has_worked;
}

static std::vector<Point> ends_in(CUcontext context) {
  std::vector<Point> ends;
  for (CUstream stream : streams)
    if (!context || stream->context == context) ends.push_back(stream->end());
  return ends;
}

void wait_for_all(CUcontext context) { blocking_waits += reach(ends_in(context)); }

static CUevent uncaptured(CUevent event) {
  if (!events.checked(event)->is_captured) return event;
  const char* reason = "the event was last recorded in a capture";
  forbid_in(event->capture.lock().get(), CUDA_ERROR_CAPTURED_EVENT, reason);
  throw Refusal{CUDA_ERROR_INVALID_VALUE, reason};
}

API CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  ENTRY(context, {
    require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    *stream = streams.add({current()});
  });
}

API CUresult cuStreamSynchronize(CUstream handle) {
  ENTRY(context, {
    CUstream stream = own_stream(handle);
    forbid_in(stream->capture.get(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
              "a capturing stream cannot be waited for");
    blocking_waits += reach({stream->end()});
  });
}

API CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
  ENTRY(context, {
    CUstream stream = own_stream(handle);
    require(!flags, CUDA_ERROR_NOT_SUPPORTED, "the stand-in takes no flags here");
    if (auto capture = events.checked(event)->capture.lock()) {
      require(capture == stream->capture, CUDA_ERROR_NOT_SUPPORTED,
              "this would draw a second stream into a capture");
    } else if (uncaptured(event)->point.stream) {
      forbid_in(stream->capture.get(), CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                "a capture cannot depend on work outside it");
      add_step(stream, nullptr, event->point, false);
    }
  });
}

API CUresult cuEventCreate(CUevent* event, unsigned flags) {
  ENTRY(context, {
    require(flags < CU_EVENT_INTERPROCESS, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    *event = events.add({current(), !(flags & CU_EVENT_DISABLE_TIMING)});
  });
}

API CUresult cuEventRecord(CUevent event, CUstream handle) {
  ENTRY(context, {
    CUstream stream = own_stream(handle);
    require_current(events.checked(event)->context);
    event->capture = stream->capture;
    event->is_captured = bool(stream->capture);
    if (event->is_captured) return;
    auto seconds = event->seconds = std::make_shared<double>();
    add_step(stream, [=] { *seconds = stream->busy_seconds; }, {}, false);
    event->point = stream->end();
    event->was_queried = false;
  });
}

API CUresult cuEventQuery(CUevent event) {
  ENTRY(init, {
    if (uncaptured(event)->context->fault.status) throw event->context->fault;
    bool is_first = !event->was_queried;
    event->was_queried = true;
    require(event->point.is_reached() || !is_first, CUDA_ERROR_NOT_READY, "not ready");
    reach({event->point});
  });
}

API CUresult cuEventSynchronize(CUevent event) {
  ENTRY(context, { blocking_waits += reach({uncaptured(event)->point}); });
}

API CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  ENTRY(context, {
    for (CUevent event : {start, end}) {
      require(uncaptured(event)->is_timed && event->seconds, CUDA_ERROR_INVALID_HANDLE,
              "the event has no timing, or was never recorded");
      require(event->point.is_reached(), CUDA_ERROR_NOT_READY, "the event has not happened");
    }
    require(start->point.stream == end->point.stream, CUDA_ERROR_NOT_SUPPORTED,
            "each stream of the stand-in has its own clock");
    *milliseconds = 1e3 * (*end->seconds - *start->seconds);
  });
}

API CUresult cuEventDestroy(CUevent event) { ENTRY(context, { events.destroy(event); }); }

API CUresult standInFinish() { ENTRY(nothing, { reach(ends_in(nullptr)); }); }

// Queues `run(job, bytes)`, which returns whether it failed.
API CUresult standInEnqueue(CUstream stream, int (*run)(const char*, size_t), const char* job,
                            size_t bytes) {
  ENTRY(context, {
    enqueue(own_stream(stream), {[run, copy = std::string(job, bytes)] {
              require(!run(copy.data(), copy.size()), CUDA_ERROR_ILLEGAL_ADDRESS,
                      "a library's call failed when it ran; see the standard error");
            }});
  });
}

API CUresult standInCheckStream(CUstream stream) { ENTRY(context, { own_stream(stream); }); }
