#include "engines/ops/cpu/unpack.h"

#include <algorithm>
#include <cstring>

namespace troupe {
namespace {

using Four = float __attribute__((vector_size(4 * sizeof(float))));

/// Transposes four lanes of a panel, at four inputs, into a piece of four rows.
void transpose_block(const float* lanes, float* rows, Index row_step) {
  const auto load = [lanes](Index input) {
    Four values;
    std::memcpy(&values, lanes + input * panel_width, sizeof values);
    return values;
  };
  const auto store = [rows, row_step](Index row, Four values) {
    std::memcpy(rows + row * row_step, &values, sizeof values);
  };
  const auto low = [](Four a, Four b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Four a, Four b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const Four low_even = low(load(0), load(2));
  const Four low_odd = low(load(1), load(3));
  const Four high_even = high(load(0), load(2));
  const Four high_odd = high(load(1), load(3));
  store(0, low(low_even, low_odd));
  store(1, high(low_even, low_odd));
  store(2, low(high_even, high_odd));
  store(3, high(high_even, high_odd));
}

void unpack_panel(const float* panel, Index columns, float* rows) {
  constexpr Index prefetched_inputs = 32;
  Index input = 0;
  for (; input + 4 <= columns; input += 4) {
    for (Index lane = 0; lane < panel_width; lane += 4) {
      __builtin_prefetch(panel + std::min(input + prefetched_inputs + lane / 4, columns) * panel_width);
      transpose_block(panel + input * panel_width + lane, rows + lane * columns + input, columns);
    }
  }
  for (; input < columns; ++input) {
    for (Index lane = 0; lane < panel_width; ++lane) rows[lane * columns + input] = panel[input * panel_width + lane];
  }
}

}  // namespace

/// Unpacks through a buffer of one panel, which stays in the cache, so that the result is written only once.
std::vector<float> unpack_rows(const PackedWeight& packed, Index first_row, Index count) {
  const Index columns = packed.inputs;
  const Index end = first_row + count;
  std::vector<float> values;
  values.reserve(count * columns);
  Buffer widened;
  Buffer buffer;
  float* const rows = buffer.reserve(panel_width * columns);
  for (Index first = first_row - first_row % panel_width; first < end; first += panel_width) {
    unpack_panel(packed.panel(first, 0, columns, widened), columns, rows);
    values.insert(values.end(), rows + std::max<Index>(first_row - first, 0) * columns,
                  rows + std::min<Index>(end - first, panel_width) * columns);
  }
  return values;
}

}  // namespace troupe
