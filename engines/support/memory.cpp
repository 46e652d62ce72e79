#include "engines/support/memory.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <limits>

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
  ::mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
#endif
}

}  // namespace troupe
