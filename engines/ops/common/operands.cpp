#include "engines/ops/common/operands.h"

#include <bit>

namespace troupe {

DrawnToken read_drawn(std::span<const std::int32_t> words) {
  DrawnToken drawn{.token = words[0], .logprob = std::bit_cast<float>(words[1])};
  Token first = 0;
  for (const std::int32_t word : words.subspan(2)) {
    for (auto bits = static_cast<std::uint32_t>(word); bits != 0; bits &= bits - 1) {
      drawn.kept.push_back(first + std::countr_zero(bits));
    }
    first += kept_word_bits;
  }
  return drawn;
}

}  // namespace troupe
