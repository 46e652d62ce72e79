#include <ATen/ops/cat.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/reference/reference_delta.h"

namespace troupe::reference {
namespace {

constexpr Index most_chunk_tokens = 64;

/// Each is [tokens, value_heads, its size], where a gate has the size 1.
struct DeltaHeads {
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
  at::Tensor rates;
  at::Tensor log_decays;
};

DeltaHeads delta_heads(const DeltaInput& input, const at::Tensor& convolved, const at::Tensor& gates) {
  const DeltaShape& shape = input.shape;
  const Tensors parts = at::silu(convolved).split_with_sizes({2 * shape.key_width(), shape.value_width()}, 1);
  const at::Tensor raw = parts[0].unflatten(1, {2 * shape.key_heads, 1, shape.key_dim});
  const Tensors unit = raw.mul(raw.mul(raw).sum(3, /*keepdim=*/true).add(delta_length_eps).rsqrt())
                           .expand({-1, -1, shape.values_per_key(), -1})
                           .flatten(1, 2)
                           .chunk(2, 1);
  const Tensors b_and_a = gates.to(at::kFloat).chunk(2, 1);
  return {.queries = unit[0].mul(1 / std::sqrt(shape.key_dim)),
          .keys = unit[1],
          .values = parts[1].unflatten(1, {shape.value_heads, shape.value_dim}),
          .rates = b_and_a[0].sigmoid().unsqueeze(2),
          .log_decays = at::softplus(b_and_a[1].add(input.dt_bias)).mul(input.a_log.exp().neg()).unsqueeze(2)};
}

/// [conv_taps, qkv_width]
at::Tensor taps_of(const DeltaInput& input) {
  return input.taps.view({-1, input.shape.conv_taps}).t();
}

/// What the scan needs of each chunk: [chunks, value_heads, rows, columns].
struct ChunkTerms {
  at::Tensor free_updates;  ///< The updates that the tokens would write into a state of zeros.
  at::Tensor readers;       ///< What the state takes off each update, and then what it adds to each output.
  at::Tensor scores;        ///< What each update adds to each output.
  at::Tensor writers;       ///< The keys, transposed, with their decay to the chunk's end.
  at::Tensor decay;         ///< Over the whole chunk.
};

ChunkTerms chunk_terms(const DeltaHeads& heads, const DeltaChunks& chunks) {
  const auto by_chunk = [&](const at::Tensor& rows) { return rows.unflatten(0, {-1, chunks.tokens}).transpose(1, 2); };
  const at::Tensor queries = by_chunk(heads.queries);
  const at::Tensor keys = by_chunk(heads.keys);
  // Padding neither writes nor decays.
  const at::Tensor rates = by_chunk(heads.rates.mul(chunks.is_token));
  const at::Tensor logs = by_chunk(heads.log_decays.mul(chunks.is_token)).cumsum(2);
  const at::Tensor last = logs.narrow(2, chunks.tokens - 1, 1);
  const at::Tensor since_start = logs.exp();
  const at::Tensor decays = logs.sub(logs.mT()).tril().exp().tril();
  // Each update depends on the earlier ones, through what they add to its key's prediction.
  const at::Tensor system = keys.matmul(keys.mT()).mul(decays).mul(rates);
  const at::Tensor known = at::cat({by_chunk(heads.values), keys.mul(since_start)}, 3).mul(rates);
  const Tensors solved =
      at::linalg_solve_triangular(system, known, /*upper=*/false, /*left=*/true, /*unitriangular=*/true)
          .split_with_sizes({heads.values.size(2), keys.size(3)}, 3);
  return {.free_updates = solved[0],
          .readers = at::cat({solved[1], queries.mul(since_start)}, 2),
          .scores = queries.matmul(keys.mT()).mul(decays),
          .writers = keys.mul(last.sub(logs).exp()).mT(),
          .decay = last.exp()};
}

/// Returns [chunks, value_heads, tokens, value_dim].
at::Tensor scan_chunks(const ChunkTerms& terms, const std::vector<Index>& running, at::Tensor& matrices) {
  // Unlike a slice for each step, one split has a backward pass that takes linear time.
  const Tensors free_updates = terms.free_updates.split_with_sizes(running);
  const Tensors readers = terms.readers.split_with_sizes(running);
  const Tensors scores = terms.scores.split_with_sizes(running);
  const Tensors writers = terms.writers.split_with_sizes(running);
  const Tensors decays = terms.decay.split_with_sizes(running);
  Tensors outputs;
  Tensors ended;
  for (std::size_t step = 0; step < running.size(); ++step) {
    if (const Index ending = matrices.size(0) - running[step]; ending > 0) {
      const Tensors parts = matrices.split_with_sizes({running[step], ending});
      matrices = parts[0];
      ended.push_back(parts[1]);
    }
    const Tensors reads = readers[step].matmul(matrices).chunk(2, 2);
    const at::Tensor updates = free_updates[step].sub(reads[0]);
    outputs.push_back(reads[1].add(scores[step].matmul(updates)));
    matrices = writers[step].matmul(updates).addcmul(matrices, decays[step]);
  }
  ended.push_back(matrices);
  std::ranges::reverse(ended);
  matrices = at::cat(ended);
  return at::cat(outputs);
}

}  // namespace

DeltaStates DeltaStates::zeros(Index sequences, const DeltaShape& shape, at::Device device) {
  const at::TensorOptions options = at::device(device).dtype(at::kFloat);
  return {.inputs = at::zeros({sequences, shape.conv_taps - 1, shape.qkv_width()}, options),
          .matrices = at::zeros({sequences, shape.value_heads, shape.key_dim, shape.value_dim}, options)};
}

DeltaStates DeltaStates::select(const at::Tensor& sequences) const {
  return {.inputs = inputs.index_select(0, sequences), .matrices = matrices.index_select(0, sequences)};
}

DeltaChunks::DeltaChunks(std::span<const RunTree::Run> runs, Index conv_taps, at::Device device)
    : tokens(std::min(most_chunk_tokens, runs.front().rows)) {
  const Index kept = conv_taps - 1;
  const Index count = std::ssize(runs);
  std::vector<Index> all_rows;
  std::vector<Index> window_rows;
  std::vector<Index> last_rows;
  std::vector<Index> window_starts;
  for (Index run = 0; run < count; ++run) {
    window_starts.push_back(std::ssize(window_rows));
    for (Index input = 0; input < kept; ++input) window_rows.push_back(run * kept + input);
    for (Index row = runs[run].first_row; row < runs[run].first_row + runs[run].rows; ++row) {
      all_rows.push_back(row);
      window_rows.push_back(count * kept + row);
    }
    for (Index input = -kept; input < 0; ++input) last_rows.push_back(std::ssize(window_rows) + input);
  }
  std::vector<Index> place_windows;
  std::vector<Index> place_rows;
  std::vector<float> filled;
  std::vector<Index> row_places(all_rows.size());
  for (Index first = 0; first < runs.front().rows; first += tokens) {
    Index run = 0;
    for (; run < count && first < runs[run].rows; ++run) {
      for (Index token = first; token < first + tokens; ++token) {
        const Index own = std::min(token, runs[run].rows - 1);  // Padding repeats the run's last token.
        if (own == token) row_places[window_starts[run] - run * kept + token] = std::ssize(filled);
        place_windows.push_back(window_starts[run] + own);
        place_rows.push_back(runs[run].first_row + own);
        filled.push_back(own == token ? 1 : 0);
      }
    }
    running.push_back(run);
  }
  rows = to_tensor(all_rows, device);
  windows = to_tensor(window_rows, device);
  last_inputs = to_tensor(last_rows, device);
  chunk_windows = to_tensor(place_windows, device);
  chunk_rows = to_tensor(place_rows, device);
  is_token = to_tensor(filled, device).view({-1, 1, 1});
  places = to_tensor(row_places, device);
}

at::Tensor delta_chunks(const DeltaInput& input, const DeltaChunks& chunks, DeltaStates& states) {
  const at::Tensor windows =
      at::cat({states.inputs.flatten(0, 1), input.qkv.to(at::kFloat)}).index_select(0, chunks.windows);
  states.inputs = windows.index_select(0, chunks.last_inputs).view(states.inputs.sizes());
  const Tensors taps = taps_of(input).unbind();
  const Index starts = windows.size(0) - std::ssize(taps) + 1;
  at::Tensor convolved = windows.narrow(0, 0, starts).mul(taps[0]);
  for (Index tap = 1; tap < std::ssize(taps); ++tap) {
    convolved = convolved.addcmul(windows.narrow(0, tap, starts), taps[tap]);
  }
  const DeltaHeads heads = delta_heads(input, convolved.index_select(0, chunks.chunk_windows),
                                       input.gates.index_select(0, chunks.chunk_rows));
  const at::Tensor outputs = scan_chunks(chunk_terms(heads, chunks), chunks.running, states.matrices);
  return outputs.transpose(1, 2)
      .reshape({-1, input.shape.value_width()})
      .index_select(0, chunks.places)
      .to(input.qkv.scalar_type());
}

at::Tensor delta_step(const DeltaInput& input, DeltaStates& states) {
  const at::Tensor window = at::cat({states.inputs, input.qkv.to(at::kFloat).unsqueeze(1)}, 1);
  states.inputs = window.narrow(1, 1, input.shape.conv_taps - 1);
  const DeltaHeads heads = delta_heads(input, window.mul(taps_of(input)).sum(1), input.gates);
  const auto read = [&](const at::Tensor& reader) { return reader.unsqueeze(2).matmul(states.matrices).squeeze(2); };
  states.matrices.mul_(heads.log_decays.exp().unsqueeze(3));
  const at::Tensor updates = heads.values.sub(read(heads.keys)).mul(heads.rates);
  states.matrices.addcmul_(heads.keys.unsqueeze(3), updates.unsqueeze(2));
  return read(heads.queries).flatten(1).to(input.qkv.scalar_type());
}

}  // namespace troupe::reference
