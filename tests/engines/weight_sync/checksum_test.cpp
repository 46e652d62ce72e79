#include "engines/weight_sync/checksum.h"

#include <catch2/catch_test_macros.hpp>
#include <xxhash.h>

#include <algorithm>
#include <random>
#include <vector>

namespace troupe {
namespace {

TEST_CASE("Every processor computes the same checksum as the xxHash library") {
  std::vector<std::uint32_t> words(30'000);
  std::ranges::generate(words, std::mt19937(1));
  const char* const unaligned = reinterpret_cast<const char*>(words.data()) + 1;
  for (const std::size_t size : {0, 3, 240, 241, 1024, 100'001}) {
    CHECK(transfer::checksum(unaligned, size) == XXH3_64bits(unaligned, size));
  }
}

}  // namespace
}  // namespace troupe
