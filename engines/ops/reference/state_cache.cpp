#include "engines/ops/reference/state_cache.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "engines/ops/common/tensors.h"

namespace troupe::reference {
namespace {

/// Two places come before the slots: zeros for a new sequence to start from, and one for results that nobody wants.
constexpr Index zero_place = 0;
constexpr Index spare_place = 1;
constexpr Index first_slot_place = 2;

struct StatePlaces {
  explicit StatePlaces(std::span<const CachedSegment> segments) {
    for (const CachedSegment& segment : segments) {
      const StateSlot start = segment.starting_state();
      sources.push_back(start == no_state ? zero_place : first_slot_place + start);
      targets.push_back(first_slot_place + segment.own.state);
    }
  }

  std::vector<Index> sources;
  std::vector<Index> targets;
};

}  // namespace

StateCache::StateCache(std::vector<DeltaShape> layers, Index slots, at::Device device)
    : shapes_(std::move(layers)), slots_(slots), device_(device) {
  for (const DeltaShape& shape : shapes_) conv_taps_ = std::max(conv_taps_, shape.conv_taps);
}

void StateCache::release() {
  layers_.clear();
  waves_.clear();
  padded_.clear();
  true_targets_.reset();
}

// The states are allocated here, since what a captured pass allocates belongs to its graph.
void StateCache::begin_pass() {
  waves_.clear();
  while (layers_.size() < shapes_.size()) {
    const DeltaShape& shape = shapes_[layers_.size()];
    const auto places = [this](std::vector<Index> sizes) {
      sizes.insert(sizes.begin(), first_slot_place + slots_);
      at::Tensor all = at::empty(sizes, at::device(device_).dtype(at::kFloat));
      all[zero_place].zero_();
      return all;
    };
    layers_.push_back({.inputs = places({conv_taps_ - 1, shape.qkv_width()}),
                       .matrices = places({shape.value_heads, shape.key_dim, shape.value_dim})});
  }
}

void StateCache::prepare(std::span<const CachedSegment> segments) {
  begin_pass();
  // Prompts go first, since a response may start from the state of a prompt that ends in the same pass.
  for (const bool has_prefix : {false, true}) {
    for (const bool decodes : {false, true}) {
      std::vector<CachedSegment> chosen;
      std::ranges::copy_if(segments, std::back_inserter(chosen), [&](const CachedSegment& segment) {
        return (segment.prefix.tokens > 0) == has_prefix && (segment.rows == 1) == decodes;
      });
      const bool has_all_rows = decodes && chosen.size() == segments.size();
      if (!chosen.empty()) add_wave(std::move(chosen), has_all_rows);
    }
  }
}

void StateCache::add_wave(std::vector<CachedSegment> segments, bool has_all_rows) {
  std::ranges::stable_sort(segments, std::greater(), &CachedSegment::rows);
  const StatePlaces places(segments);
  Wave& wave = waves_.emplace_back(
      Wave{.sources = to_tensor(places.sources, device_), .targets = to_tensor(places.targets, device_)});
  if (has_all_rows) return;
  std::vector<RunTree::Run> runs;
  std::vector<Index> first_rows;
  for (const CachedSegment& segment : segments) {
    runs.push_back({.first_row = segment.first_row, .rows = segment.rows});
    first_rows.push_back(segment.first_row);
  }
  wave.rows =
      runs.front().rows == 1 ? to_tensor(first_rows, device_) : wave.chunks.emplace(runs, conv_taps_, device_).rows;
}

void StateCache::prepare_padded(std::span<const CachedSegment> segments, Index rows) {
  begin_pass();
  StatePlaces places(segments);
  places.sources.resize(rows, zero_place);
  places.targets.resize(rows, spare_place);
  Wave& fixed = padded_[rows];
  for (at::Tensor* const table : {&fixed.sources, &fixed.targets}) {
    if (!table->defined()) *table = at::empty({rows}, at::device(device_).dtype(at::kLong));
  }
  true_targets_ = to_tensor(places.targets, device_);
  fixed.sources.copy_(to_tensor(places.sources, device_));
  fixed.targets.copy_(true_targets_);
  waves_.push_back(fixed);
}

void StateCache::set_dry_run(bool dry) {
  const at::Tensor& targets = waves_.front().targets;
  dry ? targets.fill_(spare_place) : targets.copy_(true_targets_);
}

at::Tensor StateCache::advance(Index layer, const DeltaInput& input) {
  const DeltaStates& cache = layers_[layer];
  at::Tensor out;
  for (const Wave& wave : waves_) {
    DeltaStates states = cache.select(wave.sources);
    DeltaInput own = input;
    if (wave.rows.defined() && !wave.chunks) {
      own.qkv = input.qkv.index_select(0, wave.rows);
      own.gates = input.gates.index_select(0, wave.rows);
    }
    at::Tensor values = wave.chunks ? delta_chunks(own, *wave.chunks, states) : delta_step(own, states);
    cache.inputs.index_copy_(0, wave.targets, states.inputs);
    cache.matrices.index_copy_(0, wave.targets, states.matrices);
    if (!wave.rows.defined()) return values;
    if (!out.defined()) out = at::empty({input.qkv.size(0), values.size(1)}, values.options());
    out.index_copy_(0, wave.rows, values);
  }
  return out;
}

}  // namespace troupe::reference
