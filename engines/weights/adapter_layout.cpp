#include "engines/weights/adapter_layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engines/support/error.h"

namespace troupe {
namespace {

constexpr std::string_view unembedding = "unembedding";

struct Candidate {
  std::string name;
  std::string_view group;
  TensorSlot weight;

  /// A name matches as it does in PEFT. A stack of experts also has the names of an expert's own projections.
  [[nodiscard]] bool matches(const std::string& target) const {
    const bool names_experts = std::ranges::count(weight.expert_names, target) > 0 || target == "experts";
    return target == group || target == name || name.ends_with("." + target) || (weight.experts > 0 && names_experts);
  }
};

std::vector<Candidate> candidates(const ModelLayout& model) {
  std::vector<Candidate> all;
  for (ModuleId id = 0; id < model.specs.size(); ++id) {
    const ModuleSpec& spec = model.specs[id];
    if (spec.block.empty() || spec.inputs == 0 || spec.exact) continue;
    for (const TensorSlot& slot : model.modules[id]) {
      if (slot.is_bias) continue;
      all.push_back({.name = projection_of(slot), .group = spec.block, .weight = slot});
    }
  }
  if (model.head_kind == Head::policy) {
    all.push_back({.name = policy_head_name, .group = unembedding, .weight = model.modules[model.head].front()});
  }
  return all;
}

std::string last_part(const std::string& name) {
  return name.substr(name.rfind('.') + 1);
}

constexpr std::string_view first_stack = "experts.gate_up_proj";
constexpr std::string_view second_stack = "experts.down_proj";

/// peft wraps a layer's experts once for each stack, so the first stack's matrices are in the inner wrapper.
std::string peft_module(const std::string& projection) {
  if (!is_expert_stack(projection)) return projection;
  return projection.substr(0, projection.rfind('.')) + (projection.ends_with(first_stack) ? ".base_layer" : "");
}

/// With one stack alone, the names in peft's file would not say which it is.
void check_stacks_paired(const Projections& selected) {
  for (const std::string& name : selected) {
    if (!is_expert_stack(name)) continue;
    const std::string layer = name.substr(0, name.rfind("experts."));
    if (selected.contains(layer + std::string(first_stack)) && selected.contains(layer + std::string(second_stack)))
      continue;
    throw InputError(
        fmt::format("this selects {} without the experts' other matrix; add experts, or name the other layers more "
                    "fully, as in shared_expert.down_proj",
                    name));
  }
}

}  // namespace

std::string projection_of(const TensorSlot& slot) {
  return slot.experts > 0 ? slot.name : slot.name.substr(0, slot.name.rfind('.'));
}

bool is_expert_stack(const std::string& name) {
  return name.ends_with(first_stack) || name.ends_with(second_stack);
}

std::string down_name(const std::string& projection) {
  return fmt::format("{}{}.lora_A.weight", adapter_prefix, peft_module(projection));
}

std::string up_name(const std::string& projection) {
  return fmt::format("{}{}.lora_B.weight", adapter_prefix, peft_module(projection));
}

Projections select_projections(const ModelLayout& model, const std::vector<std::string>& targets) {
  const std::vector<Candidate> all = candidates(model);
  Projections selected;
  for (const Candidate& candidate : all) {
    if (targets.empty() && candidate.group != unembedding) selected.insert(candidate.name);
  }
  for (const std::string& target : targets) {
    // A critic takes the policy's targets, and has no unembedding.
    bool known = target == unembedding || target == policy_head_name;
    for (const Candidate& candidate : all) {
      if (!candidate.matches(target)) continue;
      selected.insert(candidate.name);
      known = true;
    }
    if (known) continue;
    std::set<std::string> names;
    for (const Candidate& candidate : all) names.insert(last_part(candidate.name));
    throw InputError(fmt::format("the model has no linear layer '{}'; give attention, mlp, unembedding, {}", target,
                                 fmt::join(names, ", ")));
  }
  if (selected.empty()) throw InputError("a critic has no unembedding to adapt; add attention or mlp");
  check_stacks_paired(selected);
  return selected;
}

Projections projections_in(const ModelLayout& model, const std::vector<std::string>& tensor_names) {
  const std::set<std::string> names(tensor_names.begin(), tensor_names.end());
  Projections found;
  for (const Candidate& candidate : candidates(model)) {
    if (names.contains(down_name(candidate.name)) || names.contains(up_name(candidate.name))) {
      found.insert(candidate.name);
    }
  }
  return found;
}

std::vector<std::string> targets_for(const ModelLayout& model, const Projections& projections) {
  std::set<std::string> ends;
  for (const std::string& name : projections) {
    // In a mixture, peft would take a bare `down_proj` for the experts' too.
    const bool needs_parent = model.architecture.routing.layers > 0 && name != policy_head_name;
    ends.insert(needs_parent ? name.substr(name.rfind('.', name.rfind('.') - 1) + 1) : last_part(name));
  }
  std::vector<std::string> targets(ends.begin(), ends.end());
  if (select_projections(model, targets) != projections) targets.assign(projections.begin(), projections.end());
  return targets;
}

AdapterLayout::AdapterLayout(const ModelLayout& model, Projections adapted, Index chosen_rank, double chosen_alpha)
    : projections(std::move(adapted)), rank(chosen_rank), alpha(chosen_alpha) {
  for (const Candidate& candidate : candidates(model)) {
    if (!projections.contains(candidate.name)) continue;
    const TensorSlot& weight = candidate.weight;
    if (updates.empty() || updates.back().target != weight.module) {
      updates.push_back({.target = weight.module, .down = modules.size()});
      modules.emplace_back();
    }
    Update& update = updates.back();
    const Index experts = weight.experts;
    modules[update.down].push_back({.name = down_name(candidate.name),
                                    .module = update.down,
                                    .first_row = std::ssize(update.parts) * rank,
                                    .shape = {std::max<Index>(experts, 1) * rank, weight.shape[1]}});
    const ModuleId up = modules.size();
    modules.emplace_back().push_back({.name = up_name(candidate.name), .module = up, .shape = {weight.shape[0], rank}});
    if (experts > 0) {  // peft stores [out, rank, experts].
      TensorSlot& slot = modules[up].front();
      slot.stored_transposed = true;
      slot.stored_as = {weight.shape[0] / experts, rank * experts};
      slot.experts = experts;
    }
    update.parts.push_back({.up = up, .first_row = weight.first_row});
  }
  if (model.head_kind != Head::value) return;
  value_head = Replacement{.target = model.head, .own = modules.size()};
  for (TensorSlot& slot : modules.emplace_back(model.modules[model.head])) {
    slot.name.insert(0, adapter_prefix);
    slot.module = value_head->own;
  }
}

}  // namespace troupe
