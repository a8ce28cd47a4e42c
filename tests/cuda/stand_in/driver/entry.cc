// What every call goes through: the lock, the counts, injected failures, and error texts.
#include <pthread.h>

#include <cstdarg>

#include "state.h"

struct Injection {
  int status, successes, failures;
};

static std::recursive_mutex driver_lock;
static std::map<std::string, size_t> calls;
static std::map<std::string, Injection> injections;
static bool is_initialised = false, is_forked = false;
static thread_local Refusal last_refusal;

std::string text(const char* format, ...) {
  char result[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(result, sizeof result, format, arguments);
  va_end(arguments);
  return result;
}

void require(bool condition, CUresult status, const char* reason) {
  if (!condition) throw Refusal{status, reason};
}

// Counts a call, and gives the status with which a test wants it to fail.
API int standInEnter(const char* name) {
  std::lock_guard guard(driver_lock);
  ++calls[name];
  auto found = injections.find(name);
  if (found == injections.end()) return 0;
  Injection& injection = found->second;
  return injection.successes-- <= 0 && injection.failures-- > 0 ? injection.status : 0;
}

CUresult entry(const char* name, Needs needs, const std::function<void()>& body) {
  if (is_forked && needs != Needs::nothing) return CUDA_ERROR_NOT_INITIALIZED;
  std::lock_guard guard(driver_lock);
  try {
    bool is_cuda = name[0] == 'c';
    if (int status = is_cuda ? standInEnter(name) : 0) throw Refusal{CUresult(status), "injected"};
    require(is_initialised || needs == Needs::nothing, CUDA_ERROR_NOT_INITIALIZED, "no cuInit");
    if (needs == Needs::context && current()->fault.status) throw current()->fault;
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    last_refusal = refusal;
    return refusal.status;
  }
}

API CUresult cuInit(unsigned flags) {
  if (is_forked) return CUDA_ERROR_NOT_INITIALIZED;
  ENTRY(nothing, {
    require(!flags, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (is_initialised) return;
    reserve_addresses();
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
    is_initialised = true;
  });
}

API CUresult cuDriverGetVersion(int* version) { ENTRY(nothing, { *version = 13000; }); }

API CUresult cuGetErrorName(CUresult status, const char** name) {
#define NAME(suffix) case CUDA_##suffix: *name = "CUDA_" #suffix; return CUDA_SUCCESS;
  switch (status) {
    NAME(SUCCESS) NAME(ERROR_INVALID_VALUE) NAME(ERROR_OUT_OF_MEMORY) NAME(ERROR_NOT_INITIALIZED)
    NAME(ERROR_NO_DEVICE) NAME(ERROR_INVALID_DEVICE) NAME(ERROR_INVALID_IMAGE)
    NAME(ERROR_INVALID_CONTEXT) NAME(ERROR_NO_BINARY_FOR_GPU) NAME(ERROR_INVALID_HANDLE)
    NAME(ERROR_ILLEGAL_STATE) NAME(ERROR_NOT_FOUND) NAME(ERROR_NOT_READY)
    NAME(ERROR_ILLEGAL_ADDRESS) NAME(ERROR_LAUNCH_OUT_OF_RESOURCES) NAME(ERROR_LAUNCH_TIMEOUT)
    NAME(ERROR_ILLEGAL_INSTRUCTION) NAME(ERROR_MISALIGNED_ADDRESS) NAME(ERROR_LAUNCH_FAILED)
    NAME(ERROR_NOT_SUPPORTED) NAME(ERROR_STREAM_CAPTURE_UNSUPPORTED)
    NAME(ERROR_STREAM_CAPTURE_INVALIDATED) NAME(ERROR_STREAM_CAPTURE_ISOLATION)
    NAME(ERROR_STREAM_CAPTURE_WRONG_THREAD) NAME(ERROR_CAPTURED_EVENT) NAME(ERROR_UNKNOWN)
    default: *name = nullptr; return CUDA_ERROR_INVALID_VALUE;
  }
#undef NAME
}

// Unlike the real one, it says which rule this thread's last failing call broke.
API CUresult cuGetErrorString(CUresult status, const char** reason) {
  CUresult result = cuGetErrorName(status, reason);
  if (!result && status == last_refusal.status) *reason = last_refusal.reason.c_str();
  return result;
}

API CUresult standInFail(const char* name, int status, int successes, int failures) {
  ENTRY(nothing, { injections[name] = {status, successes, failures}; });
}

API CUresult standInSetFault(int device, CUresult status) {
  ENTRY(nothing, { contexts[device].fault = {status, "injected"}; });
}

API CUresult standInSetLimit(int device, size_t bytes) {
  ENTRY(nothing, { contexts[device].limit = bytes; });
}

API CUresult standInForget() {
  ENTRY(nothing, {
    calls.clear();
    launches.clear();
    blocking_waits = 0;
  });
}

API CUresult standInRepair() {
  ENTRY(nothing, {
    injections.clear();
    for (CUstream stream : streams) stream->capture = nullptr;
    for (CUctx_st& context : contexts) {
      context.fault = {CUDA_SUCCESS, ""};
      context.limit = device_bytes;
    }
  });
}

// As a Python literal.
API const char* standInReport() {
  static thread_local std::string report;
  std::lock_guard guard(driver_lock);
  size_t queued = 0;
  for (CUstream stream : streams)
    for (const Step& step : stream->steps) queued += step.is_work;
  report = text("{'queued': %zu, 'waits': %zu, 'used': [", queued, blocking_waits);
  for (const CUctx_st& context : contexts) report += text("%zu,", context.used);
  report += "], 'calls': {";
  for (const auto& [name, count] : calls) report += text("'%s': %zu,", name.c_str(), count);
  report += "}, 'launches': [";
  for (const Launch& x : launches)
    report += text("('%s', %u, %u, %d, %s),", x.function.c_str(), x.grid, x.block, x.device,
                   x.is_graphed ? "True" : "False");
  return (report += "]}").c_str();
}
