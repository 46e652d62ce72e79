#include "engines/model/layout.h"

#include <numeric>

namespace troupe {
namespace {

struct ModuleShape {
  std::vector<Index> part_rows;
  Index columns = 0;  ///< 0 for a norm.
  bool bias = false;
  bool stored_transposed = false;
};

ModuleId add_module(ModelLayout& layout, const std::string& prefix, const std::vector<std::string>& names,
                    ModuleShape shape) {
  if (names.size() == 1) shape.part_rows = {std::reduce(shape.part_rows.begin(), shape.part_rows.end())};
  const ModuleId module = layout.modules.size();
  std::vector<TensorSlot>& slots = layout.modules.emplace_back();
  Index first_row = 0;
  for (std::size_t part = 0; part < names.size(); ++part) {
    const Index rows = shape.part_rows[part];
    slots.push_back({.name = prefix + names[part] + ".weight",
                     .module = module,
                     .first_row = first_row,
                     .shape = shape.columns > 0 ? std::vector{rows, shape.columns} : std::vector{rows},
                     .stored_transposed = shape.stored_transposed});
    if (shape.bias) {
      slots.push_back({.name = prefix + names[part] + ".bias",
                       .module = module,
                       .is_bias = true,
                       .first_row = first_row,
                       .shape = {rows}});
    }
    first_row += rows;
  }
  return module;
}

ModuleId add_norm(ModelLayout& layout, const std::string& name, Index hidden_size) {
  return add_module(layout, "", {name}, {.part_rows = {hidden_size}, .bias = layout.architecture.layer_norm});
}

LayerModules add_layer(ModelLayout& layout, Index layer) {
  const Architecture& model = layout.architecture;
  const ModuleNames& names = model.names;
  const std::string prefix = names.base + names.layers + std::to_string(layer) + ".";
  const auto project = [&](const std::vector<std::string>& parts, std::vector<Index> rows, Index columns, bool bias) {
    return add_module(
        layout, prefix, parts,
        {.part_rows = std::move(rows), .columns = columns, .bias = bias, .stored_transposed = model.stored_transposed});
  };
  const auto optional_norm = [&](const std::string& name, Index hidden_size) {
    return name.empty() ? std::nullopt : std::optional(add_norm(layout, prefix + name, hidden_size));
  };
  const Index queries = model.attention.query_width();
  const Index keys = model.attention.kv_heads * model.attention.head_dim;
  const std::vector<Index> mlp_rows(model.activation == Activation::swiglu ? 2 : 1, model.intermediate_size);
  return {.attention_norm = add_norm(layout, prefix + names.attention_norm, model.hidden_size),
          .qkv = project(names.qkv, {queries, keys, keys}, model.hidden_size, model.qkv_bias),
          .query_norm = optional_norm(names.query_norm, model.attention.head_dim),
          .key_norm = optional_norm(names.key_norm, model.attention.head_dim),
          .attention_out = project({names.attention_out}, {model.hidden_size}, queries, model.attention_out_bias),
          .attention_out_norm = optional_norm(names.attention_out_norm, model.hidden_size),
          .mlp_norm = add_norm(layout, prefix + names.mlp_norm, model.hidden_size),
          .mlp_in = project(names.mlp_in, mlp_rows, model.hidden_size, model.mlp_bias),
          .mlp_out = project({names.mlp_out}, {model.hidden_size}, model.intermediate_size, model.mlp_bias),
          .mlp_out_norm = optional_norm(names.mlp_out_norm, model.hidden_size)};
}

}  // namespace

std::vector<Index> TensorSlot::stored_shape() const {
  return stored_transposed ? std::vector{shape[1], shape[0]} : shape;
}

ModelLayout::ModelLayout(Architecture described, Head kind) : architecture(std::move(described)), head_kind(kind) {
  const ModuleNames& names = architecture.names;
  const auto add_table = [this](const std::string& name, Index rows, bool bias = false) {
    return add_module(*this, "", {name}, {.part_rows = {rows}, .columns = architecture.hidden_size, .bias = bias});
  };
  tokens = add_table(names.base + names.tokens, architecture.vocabulary);
  if (!names.positions.empty()) positions = add_table(names.base + names.positions, architecture.context);
  for (Index layer = 0; layer < architecture.layers; ++layer) layers.push_back(add_layer(*this, layer));
  final_norm = add_norm(*this, names.base + names.final_norm, architecture.hidden_size);
  if (kind == Head::value) {
    head = add_table(value_head_name, 1, /*bias=*/true);
  } else {
    head = architecture.tied_head ? tokens : add_table(policy_head_name, architecture.vocabulary);
  }
}

std::vector<TensorSlot> TensorLayout::slots() const {
  std::vector<TensorSlot> all;
  for (const auto& module : modules) all.insert(all.end(), module.begin(), module.end());
  return all;
}

Index TensorLayout::rows(ModuleId module) const {
  return modules[module].back().first_row + modules[module].back().shape[0];
}

}  // namespace troupe
