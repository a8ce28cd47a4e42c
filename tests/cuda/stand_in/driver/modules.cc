// Modules and launches. An image is a line "stand-in ARCH BYTES", and then a shared library.
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>

#include "state.h"

struct CUmod_st {
  CUcontext context;
  std::shared_ptr<void> library;
  stand_in::Exports* exports;
};

struct CUfunc_st {
  CUmodule module;
  const stand_in::Entry* entry;
};

static Handles<CUmod_st> modules;
static Handles<CUfunc_st> functions;

static void* load_library(const char* content, size_t bytes) {
  // dlopen knows a library by its path, so that must be new.
  static size_t loads = 0;
  const char* folder = getenv("TMPDIR");
  std::string path = text("%s/stand-in-%zu-XXXXXX", folder ? folder : "/tmp", ++loads);
  int file = mkstemp(path.data());
  require(file >= 0, CUDA_ERROR_UNKNOWN, "cannot make a temporary file");
  bool is_written = write(file, content, bytes) == ssize_t(bytes);
  close(file);
  void* library = is_written ? dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  unlink(path.c_str());
  if (!library) throw Refusal{CUDA_ERROR_INVALID_IMAGE, is_written ? dlerror() : "a full disk"};
  return library;
}

API CUresult cuModuleLoadData(CUmodule* module, const void* data) {
  ENTRY(context, {
    const char* image = (const char*)data;
    int arch, own = current()->arch;
    size_t bytes;
    require(sscanf(image, "stand-in %d %zu", &arch, &bytes) == 2, CUDA_ERROR_INVALID_IMAGE,
            "the image was not compiled for the stand-in");
    require(arch / 10 == own / 10 && arch <= own, CUDA_ERROR_NO_BINARY_FOR_GPU,
            "the image is for another architecture");
    std::shared_ptr<void> library(load_library(strchr(image, '\n') + 1, bytes), dlclose);
    auto exports = (stand_in::Exports*)dlsym(library.get(), "stand_in_exports");
    exports->machine = &machine;
    *module = modules.add({current(), library, exports});
  });
}

API CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTRY(context, {
    require_current(modules.checked(module)->context);
    const stand_in::Entry* found = module->exports->entries;
    while (found->name && strcmp(found->name, name)) ++found;
    require(found->name, CUDA_ERROR_NOT_FOUND, "the module has no such function");
    *function = functions.add({module, found});
  });
}

API CUresult cuModuleUnload(CUmodule module) {
  ENTRY(context, {
    require_current(modules.checked(module)->context);
    require_no_strict_capture();
    wait_for_all(current());
    for (CUfunction function : std::vector(functions.begin(), functions.end()))
      if (function->module == module) functions.destroy(function);
    modules.destroy(module);
  });
}

API CUresult cuLaunchKernel(CUfunction function, unsigned grid, unsigned grid_y, unsigned grid_z,
                            unsigned block, unsigned block_y, unsigned block_z,
                            unsigned shared_bytes, CUstream handle, void** parameters,
                            void** extra) {
  ENTRY(context, {
    CUstream stream = own_stream(handle);
    CUmodule module = functions.checked(function)->module;
    require_current(module->context);
    require(grid && grid < 1u << 31, CUDA_ERROR_INVALID_VALUE, "a grid has 1 to 2^31-1 blocks");
    require(block && block <= std::min(1024u, function->entry->most_threads),
            CUDA_ERROR_INVALID_VALUE, "a block has from 1 thread to 1024 or its launch bounds");
    require(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && !shared_bytes && !extra,
            CUDA_ERROR_NOT_SUPPORTED, "the stand-in has one dimension, and static shared memory");
    require(parameters && *parameters, CUDA_ERROR_INVALID_VALUE, "the parameter is missing");
    auto launch = std::make_shared<Launch>(
        Launch{function->entry->name, grid, block, current()->device, false});
    auto run = [launch, context = current(), library = std::weak_ptr(module->library),
                exports = module->exports, kernel = function->entry,
                words = *(long long*)*parameters] {
      require(!library.expired(), CUDA_ERROR_LAUNCH_FAILED, "a graph's module was unloaded");
      run_grid(context, *exports, *kernel, *launch, words);
    };
    enqueue(stream, {run, launch});
  });
}
