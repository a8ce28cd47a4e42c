// Runs a grid. Blocks take turns, and each thread goes as far as it can before the next starts.
// Even blocks run their threads from the last to the first, and odd ones from the first.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include <cstring>

#include "state.h"

// Keeps this stack in `*from`, and goes on with the stack `to`.
extern "C" void stand_in_switch(void** from, void* to);
asm(R"(
  .pushsection .text
  .hidden stand_in_switch
  .globl stand_in_switch
stand_in_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace {

using stand_in::Meeting;

constexpr int most_threads = 1024, warp = 32, saved_registers = 6;
// Not a power of two, so that the stacks' tops do not share cache sets.
constexpr size_t stack_bytes = (256 << 10) + 320;

struct Thread {
  // Null until it first has to wait.
  void* stack;
  Meeting meeting;
  unsigned mask;
  int source;
  unsigned long long value, result;
};

struct {
  CUcontext context;
  void (*function)(long long);
  long long words;
  pthread_t runner;
  sigjmp_buf escape;
  CUresult status;
  const char* problem;
  void *address, *host_stack;
  char* stacks;
  int count, warps, unfinished, at_barrier, used_stacks;
  Thread threads[most_threads];
  // A bit for each lane of each warp.
  unsigned runnable[warp], waiting[warp];
} grid;

constexpr int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
struct sigaction host_actions[NSIG];

[[noreturn]] void fail(CUresult status, const char* problem) {
  grid.status = status;
  grid.problem = problem;
  siglongjmp(grid.escape, 1);
}

void on_signal(int signal, siginfo_t* info, void*) {
  if (!pthread_equal(pthread_self(), grid.runner)) {
    sigaction(signal, &host_actions[signal], nullptr);
    return;
  }
  if (signal == SIGFPE) fail(CUDA_ERROR_LAUNCH_FAILED, "an integer division overflowed or was by 0");
  if (signal == SIGILL)
    fail(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access, or an index outside its array");
  if (open_at(grid.context, CUdeviceptr(info->si_addr))) return;
  grid.address = info->si_addr;
  fail(CUDA_ERROR_ILLEGAL_ADDRESS, "an access outside this device's allocations");
}

unsigned lanes_of(int number) {
  int count = grid.count - number * warp;
  return count >= warp ? ~0u : (1u << count) - 1;
}

void release_all() {
  for (int n = 0; n < grid.warps; ++n) grid.runnable[n] = lanes_of(n);
}

Thread& take_next() {
  bool is_upwards = machine.block.x % 2;
  for (int turn = 0; turn < grid.warps; ++turn) {
    int n = is_upwards ? turn : grid.warps - 1 - turn;
    if (unsigned lanes = grid.runnable[n]) {
      int lane = is_upwards ? __builtin_ctz(lanes) : warp - 1 - __builtin_clz(lanes);
      grid.runnable[n] ^= 1u << lane;
      return grid.threads[machine.thread.x = n * warp + lane];
    }
  }
  fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a barrier or shuffle that not all of its threads reach");
}

// A thread that never waits leaves its stack to the next, so most kernels do not switch at all.
void run_threads() {
  void* abandoned;
  while (true) {
    grid.function(grid.words);
    if (!--grid.unfinished) stand_in_switch(&abandoned, grid.host_stack);
    if (void* stack = take_next().stack) stand_in_switch(&abandoned, stack);
  }
}

void* new_stack() {
  void** top = (void**)(grid.stacks + ++grid.used_stacks * stack_bytes);
  top[-2] = (void*)run_threads;
  return top - 2 - saved_registers;
}

void give_way() {
  Thread &self = grid.threads[machine.thread.x], &next = take_next();
  if (&next != &self) stand_in_switch(&self.stack, next.stack ? next.stack : new_stack());
}

void barrier() {
  if (++grid.at_barrier == grid.count) {
    grid.at_barrier = 0;
    release_all();
  }
  give_way();
}

void hold_meeting(int number, unsigned mask, Meeting meeting) {
  Thread* lanes = grid.threads + number * warp;
  unsigned votes = 0;
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    int lane = __builtin_ctz(rest);
    if (lanes[lane].mask != mask || lanes[lane].meeting != meeting) return;
    votes |= unsigned(lanes[lane].value & 1) << lane;
  }
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    Thread& thread = lanes[__builtin_ctz(rest)];
    unsigned long long read = mask >> thread.source & 1 ? lanes[thread.source].value : ~0ull;
    thread.result = meeting == Meeting::ballot ? votes : read;
  }
  grid.waiting[number] &= ~mask;
  grid.runnable[number] |= mask;
}

unsigned long long meet(Meeting meeting, unsigned mask, unsigned long long value, int source) {
  int number = machine.thread.x / warp, lane = machine.thread.x % warp;
  if (!(mask >> lane & 1)) fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a lane is not in its own mask");
  mask &= lanes_of(number);
  Thread& self = grid.threads[machine.thread.x];
  self = {self.stack, meeting, mask, source, value, 0};
  grid.waiting[number] |= 1u << lane;
  if ((grid.waiting[number] & mask) == mask) hold_meeting(number, mask, meeting);
  give_way();
  return self.result;
}

void run_block(const stand_in::Exports& exports) {
  memset(exports.shared, 0xFF, exports.shared_end - exports.shared);
  memset(grid.waiting, 0, sizeof grid.waiting);
  for (int n = 0; n < grid.count; ++n) grid.threads[n].stack = nullptr;
  grid.unfinished = grid.count;
  grid.at_barrier = grid.used_stacks = 0;
  release_all();
  take_next();
  stand_in_switch(&grid.host_stack, new_stack());
}

}  // namespace

void run_grid(CUcontext context, const stand_in::Exports& exports, const stand_in::Entry& kernel,
              const Launch& launch, long long words) {
  if (!grid.stacks)
    grid.stacks = (char*)mmap(nullptr, most_threads * stack_bytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  machine.threads = {launch.block, 1, 1};
  machine.blocks = {launch.grid, 1, 1};
  machine.barrier = barrier;
  machine.meet = meet;
  grid.context = context;
  grid.function = kernel.function;
  grid.words = words;
  grid.runner = pthread_self();
  grid.count = launch.block;
  grid.warps = (launch.block + warp - 1) / warp;
  grid.status = CUDA_SUCCESS;
  grid.address = nullptr;

  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_NODEFER;
  for (int signal : signals) sigaction(signal, &action, &host_actions[signal]);
  if (!sigsetjmp(grid.escape, false))
    for (machine.block.x = launch.grid; machine.block.x--;) run_block(exports);
  for (int signal : signals) sigaction(signal, &host_actions[signal], nullptr);

  if (!grid.status) return;
  std::string place = grid.address ? text(" at %p", grid.address) : "";
  throw Refusal{grid.status, text("%s%s, in thread %u of block %u of %s<<<%u, %u>>>", grid.problem,
                                  place.c_str(), machine.thread.x, machine.block.x, kernel.name,
                                  launch.grid, launch.block)};
}
