#include "engines/weight_sync/checksum.h"

#include <xxhash.h>

namespace troupe::transfer {

std::uint64_t checksum(const void* data, std::size_t size) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") != 0) return checksum_avx2(data, size);
#endif
  return XXH3_64bits(data, size);
}

}  // namespace troupe::transfer
