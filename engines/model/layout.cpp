#include "engines/model/layout.h"

#include <numeric>

namespace troupe {
namespace {

ModuleId add_module(ModelLayout& layout, const std::string& prefix, const ModuleSpec& spec) {
  const ModuleId module = layout.modules.size();
  layout.specs.push_back(spec);
  std::vector<TensorSlot>& slots = layout.modules.emplace_back();
  Index first_row = 0;
  for (std::size_t part = 0; part < spec.names.size(); ++part) {
    const auto last_section = spec.sections.end() - std::ssize(spec.names) + static_cast<Index>(part);
    const Index rows = std::reduce(part == 0 ? spec.sections.begin() : last_section, last_section + 1);
    const std::string name = prefix + spec.names[part];
    slots.push_back({.name = spec.has_suffix ? name + ".weight" : name,
                     .module = module,
                     .first_row = first_row,
                     .shape = spec.inputs > 0 ? std::vector{rows, spec.inputs} : std::vector{rows},
                     .stored_transposed = spec.layer && spec.inputs > 0 && layout.architecture.stored_transposed,
                     .exact = spec.exact,
                     .stored_as = spec.stored_shape,
                     .experts = spec.experts,
                     .expert_names = spec.expert_names});
    if (spec.bias) {
      slots.push_back(
          {.name = name + ".bias", .module = module, .is_bias = true, .first_row = first_row, .shape = {rows}});
    }
    first_row += rows;
  }
  return module;
}

ParameterSpec norm_spec(const Architecture& model, const std::string& name) {
  return {.names = {name}, .sections = {model.hidden_size}, .bias = model.norm.layer_norm};
}

SublayerModules add_sublayer(ModelLayout& layout, Index layer, const Sublayer& sublayer) {
  const Architecture& model = layout.architecture;
  const std::string prefix = model.names.base + model.names.layers + std::to_string(layer) + ".";
  SublayerModules modules;
  if (!sublayer.norm.empty()) modules.norm = add_module(layout, prefix, {norm_spec(model, sublayer.norm), layer});
  modules.first = layout.modules.size();
  for (const ParameterSpec& parameter : sublayer.block->parameters()) {
    add_module(layout, prefix, {parameter, layer, sublayer.block->kind()});
  }
  if (!sublayer.output_norm.empty()) {
    modules.output_norm = add_module(layout, prefix, {norm_spec(model, sublayer.output_norm), layer});
  }
  return modules;
}

}  // namespace

std::vector<Index> TensorSlot::stored_shape() const {
  if (!stored_as.empty()) return stored_as;
  return stored_transposed ? std::vector{shape[1], shape[0]} : shape;
}

ModelLayout::ModelLayout(Architecture described, Head kind) : architecture(std::move(described)), head_kind(kind) {
  const ModuleNames& names = architecture.names;
  const auto add_table = [this](const std::string& name, Index rows, TensorSplit split) {
    return add_module(*this, "",
                      {{.names = {name}, .sections = {rows}, .inputs = architecture.hidden_size, .split = split}});
  };
  tokens = add_table(names.base + names.tokens, architecture.vocabulary, TensorSplit::column);
  if (!names.positions.empty())
    positions = add_table(names.base + names.positions, architecture.context, TensorSplit::none);
  for (const Layer& layer : architecture.layers) {
    const Index index = std::ssize(layers);
    layers.push_back({.mixer = add_sublayer(*this, index, layer.mixer),
                      .feed_forward = add_sublayer(*this, index, layer.feed_forward)});
  }
  final_norm = add_module(*this, names.base, {norm_spec(architecture, names.final_norm)});
  if (kind == Head::value) {
    head = add_module(*this, "",
                      {{.names = {value_head_name},
                        .sections = {1},
                        .inputs = architecture.hidden_size,
                        .bias = true,
                        .exact = true}});
  } else {
    head = architecture.tied_head ? tokens : add_table(policy_head_name, architecture.vocabulary, TensorSplit::column);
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
