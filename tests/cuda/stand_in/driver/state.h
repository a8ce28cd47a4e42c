// The objects behind the driver's handles, and what its parts ask of each other.
#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "../kernel/machine.h"

// With C linkage, a definition that differs from cuda.h's declaration does not compile.
#define API extern "C" __attribute__((visibility("default")))

struct Refusal {
  CUresult status;
  std::string reason;
};

__attribute__((format(printf, 1, 2))) std::string text(const char* format, ...);
void require(bool condition, CUresult status, const char* reason);

struct Launch {
  std::string function;
  unsigned grid, block;
  int device;
  bool is_graphed;
};

// What a stream runs. It throws a Refusal for a fault.
struct Work {
  std::function<void()> run;
  std::shared_ptr<Launch> launch = nullptr;
};

// The moment at which a stream has finished its first `count` steps.
struct Point {
  CUstream stream = nullptr;
  size_t count = 0;
  bool is_reached() const;
};

struct Step {
  size_t serial;
  std::function<void()> run;
  Point after;
  bool is_work;
};

struct Capture {
  CUstreamCaptureMode mode;
  pthread_t thread;
  bool is_invalid = false;
  std::vector<Work> work = {};
};

struct CUstream_st {
  CUcontext context;
  std::deque<Step> steps = {};
  size_t finished = 0;
  double busy_seconds = 0;
  std::shared_ptr<Capture> capture = nullptr;
  Point end() { return {this, finished + steps.size()}; }
};

struct CUctx_st {
  int device;
  const char* name;
  int arch, multiprocessors;
  size_t limit, used = 0;
  bool is_retained = false;
  CUstream default_stream = nullptr;
  Refusal fault = {CUDA_SUCCESS, ""};
};

// The live objects of one kind.
template <class T>
struct Handles : std::set<T*> {
  T* add(T object) { return *this->insert(new T(std::move(object))).first; }

  T* checked(T* handle) {
    require(this->count(handle), CUDA_ERROR_INVALID_HANDLE, "the handle is unknown or destroyed");
    return handle;
  }

  void destroy(T* handle) {
    this->erase(checked(handle));
    delete handle;
  }
};

constexpr size_t device_bytes = size_t(8) << 30;
inline CUctx_st contexts[] = {
    {0, "Stand-in H100", 90, 132, device_bytes},
    {1, "Stand-in A100", 80, 108, device_bytes},
};
inline Handles<CUstream_st> streams;
inline std::vector<Launch> launches;
inline size_t blocking_waits = 0;
inline stand_in::Machine machine;

// entry.cc
enum class Needs { nothing, init, context };
CUresult entry(const char* name, Needs needs, const std::function<void()>& body);
#define ENTRY(needs, ...) return entry(__func__, Needs::needs, [&] __VA_ARGS__)

// contexts.cc
CUcontext current();
CUcontext known(CUcontext context);
void require_current(CUcontext context);

// memory.cc
void reserve_addresses();
bool open_at(CUcontext context, CUdeviceptr address);
void close_memory();

// streams.cc
CUstream own_stream(CUstream handle);
void enqueue(CUstream stream, Work work);
void wait_for_all(CUcontext context);

// graphs.cc
void forbid_in(Capture* capture, CUresult status, const char* reason);
void require_no_strict_capture();

// threads.cc
void run_grid(CUcontext, const stand_in::Exports&, const stand_in::Entry&, const Launch&, long long);
