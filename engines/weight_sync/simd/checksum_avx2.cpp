// Compiled for AVX2, which the packaged library is not.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "engines/weight_sync/checksum.h"

namespace troupe::transfer {

std::uint64_t checksum_avx2(const void* data, std::size_t size) {
  return XXH3_64bits(data, size);
}

}  // namespace troupe::transfer
