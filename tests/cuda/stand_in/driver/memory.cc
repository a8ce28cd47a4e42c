// Memory and copies. Device memory is mapped only while queued work that touches it runs.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "state.h"

struct Allocation {
  // Null for pinned host memory.
  CUcontext context;
  char *start, *pages;
  size_t bytes, page_bytes;
  bool is_filled = false, is_open = false;
};

constexpr size_t alignment = 256, all_addresses = size_t(1) << 41;
// Nothing lies this near the first address, at which kernels find the host's memory.
constexpr size_t unused_addresses = size_t(1) << 35;
constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

static std::map<CUdeviceptr, Allocation> allocations;
static std::vector<Allocation*> open_allocations;
// No address is given out twice, so that a use after a free always faults.
static size_t taken_addresses = unused_addresses;

void reserve_addresses() {
  void* first = mmap(nullptr, all_addresses, PROT_NONE, anonymous, -1, 0);
  require(first != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY, "cannot reserve addresses");
  machine.first_address = CUdeviceptr(first);
  machine.addresses = all_addresses;
}

static size_t rounded_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

static Allocation& allocate(CUcontext context, size_t bytes) {
  require(bytes, CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
  require_no_strict_capture();
  size_t page = getpagesize(), page_bytes = rounded_up(bytes, page);
  bool fits = bytes <= device_bytes && taken_addresses + page_bytes + page < all_addresses;
  if (context) fits &= context->used + bytes <= context->limit;
  require(fits, CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
  char* pages = (char*)machine.first_address + taken_addresses;
  char* start = pages + page_bytes - rounded_up(bytes, alignment);
  taken_addresses += page_bytes + page;
  if (context) context->used += bytes;
  Allocation& allocation = allocations[CUdeviceptr(start)];
  open_allocations.reserve(allocations.size());  // A signal handler adds to it.
  return allocation = {context, start, pages, bytes, page_bytes};
}

static void release(CUcontext context, CUdeviceptr address) {
  auto found = allocations.find(address);
  bool is_known = found != allocations.end() && found->second.context == context;
  require(is_known, CUDA_ERROR_INVALID_VALUE, "no allocation of this context starts there");
  require_no_strict_capture();
  wait_for_all(current());
  Allocation& allocation = found->second;
  mmap(allocation.pages, allocation.page_bytes, PROT_NONE, anonymous | MAP_FIXED, -1, 0);
  if (context) context->used -= allocation.bytes;
  allocations.erase(found);
}

static void map_and_fill(Allocation& allocation) {
  mprotect(allocation.pages, allocation.page_bytes, PROT_READ | PROT_WRITE);
  if (!allocation.is_filled) memset(allocation.pages, 0xFF, allocation.page_bytes);
  allocation.is_filled = true;
}

static Allocation* holding(CUcontext context, CUdeviceptr address, size_t bytes) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  auto& [start, allocation] = *--after;
  bool is_inside = bytes <= allocation.bytes && address - start <= allocation.bytes - bytes;
  return is_inside && allocation.context == context ? &allocation : nullptr;
}

// Whether that made the address accessible.
bool open_at(CUcontext context, CUdeviceptr address) {
  Allocation* allocation = holding(context, address, 1);
  if (!allocation || !context || allocation->is_open) return false;
  map_and_fill(*allocation);
  allocation->is_open = true;
  open_allocations.push_back(allocation);
  return true;
}

// Writes that missed an allocation, but not its pages, show here.
void close_memory() {
  auto is_untouched = [](char* from, char* to) {
    return from == to || (*from == char(0xFF) && !memcmp(from, from + 1, to - from - 1));
  };
  for (Allocation* x : open_allocations) {
    char *end = x->start + x->bytes, *last = x->pages + x->page_bytes;
    if (!is_untouched(x->pages, x->start) || !is_untouched(end, last)) {
      x->context->fault = {CUDA_ERROR_ILLEGAL_ADDRESS,
                           text("a write just outside the %zu bytes at %p", x->bytes, x->start)};
      std::fill(x->pages, x->start, 0xFF);
      std::fill(end, last, 0xFF);
    }
    mprotect(x->pages, x->page_bytes, PROT_NONE);
    x->is_open = false;
  }
  open_allocations.clear();
}

struct Range {
  CUcontext context;
  CUdeviceptr address;
  size_t bytes;

  void check(CUresult status) const {
    if (holding(context, address, bytes)) return;
    std::string owner = context ? text("device %d", context->device) : "pinned host memory";
    throw Refusal{status, text("%zu bytes at %#llx are not within an allocation of %s", bytes,
                               address, owner.c_str())};
  }

  void* opened() const {
    check(CUDA_ERROR_ILLEGAL_ADDRESS);
    open_at(context, address);
    return (void*)address;
  }
};

static void enqueue_copy(CUstream handle, Range to, Range from) {
  CUstream stream = own_stream(handle);
  if (!to.bytes) return;
  to.check(CUDA_ERROR_INVALID_VALUE);
  from.check(CUDA_ERROR_INVALID_VALUE);
  bool are_apart = to.address + to.bytes <= from.address || from.address + to.bytes <= to.address;
  require(are_apart, CUDA_ERROR_INVALID_VALUE, "the two ranges of a copy overlap");
  enqueue(stream, {[=] {
            memcpy(to.opened(), from.opened(), to.bytes);
            if (to.context && from.context && to.context != from.context) close_memory();
          }});
}

API CUresult cuMemGetInfo(size_t* free, size_t* total) {
  ENTRY(context, {
    *total = current()->limit;
    *free = *total - std::min(*total, current()->used);
  });
}

API CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  ENTRY(context, { *address = CUdeviceptr(allocate(current(), bytes).start); });
}

API CUresult cuMemFree(CUdeviceptr address) { ENTRY(context, { release(current(), address); }); }

API CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  ENTRY(context, {
    require(flags < 8, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    Allocation& allocation = allocate(nullptr, bytes);
    map_and_fill(allocation);
    *address = allocation.start;
  });
}

API CUresult cuMemFreeHost(void* address) {
  ENTRY(context, { release(nullptr, CUdeviceptr(address)); });
}

API CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  ENTRY(context, {
    enqueue_copy(stream, {current(), to, bytes}, {nullptr, CUdeviceptr(from), bytes});
  });
}

API CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTRY(context, {
    enqueue_copy(stream, {nullptr, CUdeviceptr(to), bytes}, {current(), from, bytes});
  });
}

API CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTRY(context, { enqueue_copy(stream, {current(), to, bytes}, {current(), from, bytes}); });
}

API CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                               CUcontext from_context, size_t bytes, CUstream stream) {
  ENTRY(context, {
    enqueue_copy(stream, {known(to_context), to, bytes}, {known(from_context), from, bytes});
  });
}

API CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  ENTRY(context, {
    Range range{current(), to, bytes};
    range.check(CUDA_ERROR_INVALID_VALUE);
    enqueue(own_stream(stream), {[=] { memset(range.opened(), value, bytes); }});
  });
}

API CUresult standInCheckRange(int device, CUdeviceptr address, size_t bytes) {
  ENTRY(init, { Range{&contexts[device], address, bytes}.check(CUDA_ERROR_INVALID_VALUE); });
}

// For queued work that is written in Python.
API CUresult standInOpenRange(int device, CUdeviceptr address, size_t bytes) {
  ENTRY(init, { Range{&contexts[device], address, bytes}.opened(); });
}
