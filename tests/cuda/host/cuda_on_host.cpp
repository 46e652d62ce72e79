#include "tests/cuda/host/cuda_on_host.h"

#include <ucontext.h>

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

namespace troupe::cuda::emulation {

thread_local constinit Place place;

namespace {

constexpr unsigned lanes = 32;
constexpr std::size_t stack_bytes = std::size_t{64} << 10;

enum class Wait : std::uint8_t { none, warp, block, end };

/// For the compiler's own setjmp. Unlike swapcontext it makes no system call, and a kernel switches millions of times.
using Registers = std::array<void*, 5>;

struct Fibre {
  Registers registers{};
  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(stack_bytes);
  Wait wait = Wait::end;
  unsigned exchanges = 0;
  std::array<std::uint32_t, 2> offered{};  ///< In turn, since a lane may be one exchange ahead of its reader.
};

std::atomic<bool> reversed;
thread_local std::deque<Fibre> fibres;
thread_local Registers scheduler;
thread_local const std::function<void()>* body;

[[gnu::noinline]] void leap(Registers& to) {
  __builtin_longjmp(to.data(), 1);
}

[[gnu::noinline]] void switch_fibre(Registers& from, Registers& to) {
  if (__builtin_setjmp(from.data()) == 0) leap(to);
}

void pause(Wait until) {
  Fibre& own = fibres[place.thread.x];
  own.wait = until;
  switch_fibre(own.registers, scheduler);
}

[[gnu::noinline]] void start_fibre() {
  place.thread.x = fibres.size();
  ucontext_t context{};
  ::getcontext(&context);
  context.uc_stack = {.ss_sp = fibres.emplace_back().stack.get(), .ss_size = stack_bytes};
  const auto serve = [] {
    for (pause(Wait::end);; pause(Wait::end)) (*body)();
  };
  ::makecontext(&context, serve, 0);
  if (__builtin_setjmp(scheduler.data()) == 0) ::setcontext(&context);
}

/// What all of those threads wait for.
Wait common_wait(unsigned first, unsigned count, const char* problem) {
  for (unsigned thread = first; thread < first + count; ++thread) {
    if (fibres[thread].wait == fibres[first].wait) continue;
    fibres.clear();
    throw std::logic_error(problem);
  }
  return fibres[first].wait;
}

void run_block(unsigned threads) {
  const bool backwards = reversed;
  for (unsigned thread = 0; thread < threads; ++thread) fibres[thread].exchanges = 0;
  do {
    for (unsigned done = 0; done < threads; done += lanes) {
      const unsigned warp = backwards ? threads - lanes - done : done;
      do {
        for (unsigned lane = 0; lane < lanes; ++lane) {
          place.thread.x = warp + (backwards ? lanes - 1 - lane : lane);
          switch_fibre(scheduler, fibres[place.thread.x].registers);
        }
      } while (common_wait(warp, lanes, "only some lanes reach a shuffle or a barrier") == Wait::warp);
    }
  } while (common_wait(0, threads, "only some warps reach a barrier") == Wait::block);
}

}  // namespace

void run_backwards(bool backwards) {
  reversed = backwards;
}

void run_grid(Index blocks, int threads, std::size_t shared_bytes, const std::function<void()>& kernel) {
  if (blocks > INT32_MAX || threads % lanes != 0 || threads > 1024 || shared_bytes > std::size_t{48} << 10) {
    throw std::logic_error("no GPU takes this launch");
  }
  while (std::ssize(fibres) < threads) start_fibre();
  std::vector<unsigned char> shared(shared_bytes);
  place.block_size.x = threads;
  place.shared = shared.data();
  body = &kernel;
  for (place.block.x = 0; std::cmp_less(place.block.x, blocks); ++place.block.x) {
    std::ranges::fill(shared, 0xff);
    run_block(threads);
  }
}

void wait_for_block() {
  pause(Wait::block);
}

std::uint32_t exchange_in_warp(std::uint32_t own, int lane_mask) {
  const unsigned turn = fibres[place.thread.x].exchanges++ % 2;
  fibres[place.thread.x].offered[turn] = own;
  pause(Wait::warp);
  return fibres[place.thread.x ^ lane_mask].offered[turn];
}

}  // namespace troupe::cuda::emulation
