// What a kernel and the driver know of each other. It includes no header, as kernels must not.
#pragma once

namespace stand_in {

struct Index {
  unsigned x, y, z;
};

enum class Meeting { sync, shuffle, ballot };

struct Machine {
  Index thread, block, threads, blocks;
  // The addresses that the driver gives out.
  unsigned long long first_address, addresses;
  void (*barrier)();
  // Waits for the lanes of `mask`. A shuffle gives the `value` of the lane `source`.
  unsigned long long (*meet)(Meeting, unsigned mask, unsigned long long value, int source);
};

struct Entry {
  const char* name;
  void (*function)(long long);
  unsigned most_threads;
};

// The one symbol that the driver looks up. `__shared__` is all that a module has in its .bss.
struct Exports {
  const Machine* machine;
  char *shared, *shared_end;
  const Entry* entries;
};

}  // namespace stand_in

extern "C" stand_in::Exports stand_in_exports;
