// The devices, their primary contexts, and each thread's stack of current ones.
#include "state.h"

static thread_local std::vector<CUcontext> context_stack;

static CUctx_st& context_of(CUdevice device) {
  bool exists = device >= 0 && device < int(std::size(contexts));
  require(exists, CUDA_ERROR_INVALID_DEVICE, "there is no such device");
  return contexts[device];
}

CUcontext current() {
  require(!context_stack.empty(), CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  return context_stack.back();
}

CUcontext known(CUcontext context) {
  for (CUctx_st& candidate : contexts)
    if (context == &candidate && candidate.is_retained) return context;
  throw Refusal{CUDA_ERROR_INVALID_CONTEXT, "that is not a retained context"};
}

void require_current(CUcontext context) {
  require(context == current(), CUDA_ERROR_INVALID_HANDLE, "the handle is another context's");
}

API CUresult cuDeviceGetCount(int* count) { ENTRY(init, { *count = std::size(contexts); }); }

API CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  ENTRY(init, { *device = context_of(ordinal).device; });
}

API CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  ENTRY(init, { snprintf(name, length, "%s", context_of(device).name); });
}

API CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  ENTRY(init, { (*uuid = {}).bytes[15] = 1 + context_of(device).device; });
}

API CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  ENTRY(init, { *bytes = context_of(device).limit; });
}

static int attribute_of(const CUctx_st& context, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return context.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return context.arch / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return context.arch % 10;
    default: throw Refusal{CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks this attribute"};
  }
}

API CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  ENTRY(init, { *value = attribute_of(context_of(device), attribute); });
}

API CUresult cuDevicePrimaryCtxRetain(CUcontext* result, CUdevice device) {
  ENTRY(init, {
    CUctx_st& context = context_of(device);
    if (!context.is_retained) context.default_stream = streams.add({&context});
    context.is_retained = true;
    *result = &context;
  });
}

API CUresult cuCtxPushCurrent(CUcontext context) {
  ENTRY(init, { context_stack.push_back(known(context)); });
}

API CUresult cuCtxPopCurrent(CUcontext* popped) {
  ENTRY(init, {
    CUcontext context = current();
    if (popped) *popped = context;
    context_stack.pop_back();
  });
}

API CUresult standInCurrentDevice(int* device) { ENTRY(context, { *device = current()->device; }); }
