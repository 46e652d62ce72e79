#pragma once

#include <cstddef>
#include <cstdint>

namespace troupe::transfer {

/// XXH3, with the widest instructions that this processor has.
std::uint64_t checksum(const void* data, std::size_t size);

std::uint64_t checksum_avx2(const void* data, std::size_t size);

}  // namespace troupe::transfer
