#include "engines/support/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "engines/support/cgroup.h"

namespace troupe {

std::int64_t available_memory_bytes() {
  const std::int64_t physical = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  return std::min(physical, cgroup_limits().memory_bytes.value_or(physical));
}

void keep_freed_memory() {
#ifdef __GLIBC__
  ::mallopt(M_ARENA_MAX, 1);  // Other arenas are limited to 64 MB a heap.
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, -1);

  // Grows the heap's address range once, to ask for huge pages on all of it. None of it is touched.
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t bytes = available_memory_bytes() / 8 * 7 / page * page;
  if (void* const range = std::aligned_alloc(page, bytes)) {
    ::madvise(range, bytes, MADV_HUGEPAGE);
    std::free(range);
  }
#endif
}

}  // namespace troupe
