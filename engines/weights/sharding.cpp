#include "engines/weights/sharding.h"

#include <optional>
#include <utility>
#include <vector>

#include "engines/model/architecture.h"

namespace troupe {
namespace {

using SlotList = std::vector<TensorSlot>;

/// What a rank keeps of a module. A dimension that is not given here is kept whole.
struct Cut {
  std::vector<Span> rows;
  std::optional<Span> columns;
};

std::vector<Cut> tp_cuts(const ModelLayout& layout, GroupRank place) {
  std::vector<Cut> cuts(layout.modules.size());
  if (place.size == 1) return cuts;
  check_tensor_parallel(layout.architecture, place.size);
  for (ModuleId id = 0; id < cuts.size(); ++id) {
    const ModuleSpec& spec = layout.specs[id];
    if (spec.split == TensorSplit::row) cuts[id].columns = place.part_of(spec.inputs);
    if (spec.split != TensorSplit::column) continue;
    Index first = 0;
    for (const Index rows : spec.sections) {
      cuts[id].rows.push_back({.first = first + place.part_of(rows).first, .count = place.part_of(rows).count});
      first += rows;
    }
  }
  return cuts;
}

/// Lays the module's `kept` rows end to end.
SlotList keep_rows(const SlotList& slots, const std::vector<Span>& kept, bool ShardSpec::* how) {
  SlotList result;
  for (const TensorSlot& slot : slots) {
    Index offset = 0;
    for (const Span span : kept) {
      const Span rows = overlap(span, {.first = slot.first_row, .count = slot.shape[0]});
      if (rows.count > 0) {
        TensorSlot& part = result.emplace_back(slot);
        Span& in_tensor = part.piece.value().rows;
        in_tensor = {.first = in_tensor.first + rows.first - slot.first_row, .count = rows.count};
        part.first_row = offset + rows.first - span.first;
        part.shape[0] = rows.count;
        part.shard.*how = true;
      }
      offset += span.count;
    }
  }
  return result;
}

/// Every slot becomes a TensorPiece, even if the piece is the whole tensor.
std::vector<SlotList> cut_for_tp(const TensorLayout& whole, const std::vector<Cut>& cuts) {
  std::vector<SlotList> modules = whole.modules;
  Index order = 0;
  for (ModuleId id = 0; id < modules.size(); ++id) {
    const Cut& cut = cuts[id];
    for (TensorSlot& slot : modules[id]) {
      Span columns{.count = slot.shape.size() == 2 ? slot.shape[1] : 1};
      slot.shard.tp = cut.columns && !slot.is_bias;
      if (cut.columns && !slot.is_bias) columns = *cut.columns;
      slot.piece = {.tensor = slot.name,
                    .order = order++,
                    .shape = slot.shape,
                    .rows = {.count = slot.shape[0]},
                    .columns = columns};
      if (slot.shape.size() == 2) slot.shape[1] = columns.count;
    }
    if (!cut.rows.empty()) modules[id] = keep_rows(modules[id], cut.rows, &ShardSpec::tp);
  }
  return modules;
}

/// Pads so that all FSDP ranks get the same number of rows, which the collectives need.
SlotList cut_for_fsdp(const SlotList& slots, Index rows, GroupRank place) {
  const Index each = whole_panels(place.largest_part(rows));
  const Span own{.first = place.rank * each, .count = each};
  SlotList result = keep_rows(slots, {own}, &ShardSpec::fsdp);
  const Index filled = overlap(own, {.count = rows}).count;
  const auto pad = [&](const TensorSlot& like) {
    result.push_back({.module = like.module,
                      .is_bias = like.is_bias,
                      .first_row = filled,
                      .shape = like.shape,
                      .shard = {.tp = like.shard.tp, .fsdp = true}});
    result.back().shape[0] = each - filled;
  };
  if (filled < each) pad(slots.front());
  if (filled < each && slots.back().is_bias) pad(slots.back());
  return result;
}

void name_pieces(TensorLayout& shard, Sharding sharding) {
  for (SlotList& slots : shard.modules) {
    for (TensorSlot& slot : slots) {
      if (slot.piece) slot.name = slot.piece->name();
      slot.shard.is_primary = (slot.shard.tp || sharding.tp.rank == 0) && (slot.shard.fsdp || sharding.fsdp.rank == 0);
    }
  }
}

}  // namespace

std::shared_ptr<const TensorLayout> shard_of(const std::shared_ptr<const ModelLayout>& model, Sharding sharding) {
  if (sharding.is_whole()) return model;
  TensorLayout shard{cut_for_tp(*model, tp_cuts(*model, sharding.tp))};
  for (ModuleId id = 0; id < shard.modules.size() && sharding.fsdp.size > 1; ++id) {
    SlotList& slots = shard.modules[id];
    if (slots.front().shape.size() == 2 && !slots.front().exact) {
      slots = cut_for_fsdp(slots, shard.rows(id), sharding.fsdp);
    }
  }
  name_pieces(shard, sharding);
  return std::make_shared<TensorLayout>(std::move(shard));
}

std::shared_ptr<const AdapterLayout> shard_of(const ModelLayout& model,
                                              const std::shared_ptr<const AdapterLayout>& adapter, Sharding sharding) {
  if (sharding.is_whole()) return adapter;
  const std::vector<Cut> of_model = tp_cuts(model, sharding.tp);
  std::vector<Cut> cuts(adapter->modules.size());
  for (const AdapterLayout::Update& update : adapter->updates) {
    cuts[update.down].columns = of_model[update.target].columns;
    if (model.specs[update.target].experts > 0 && sharding.tp.size > 1) {
      cuts[update.down].rows = {sharding.tp.part_of(adapter->rows(update.down))};
    }
    for (const auto& [up, first_row] : update.parts) {
      for (const Span rows : of_model[update.target].rows) {
        const Span own = overlap({.first = rows.first - first_row, .count = rows.count}, {.count = adapter->rows(up)});
        if (own.count > 0) cuts[up].rows.push_back(own);
      }
    }
  }
  const ModelLayout local_model(tp_shard_of(model.architecture, sharding.tp), model.head_kind);
  const auto shard = std::make_shared<AdapterLayout>(local_model, adapter->projections, adapter->rank, adapter->alpha);
  shard->modules = cut_for_tp(*adapter, cuts);
  name_pieces(*shard, sharding);
  return shard;
}

}  // namespace troupe
