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

  /// A name matches as it does in PEFT.
  [[nodiscard]] bool matches(const std::string& target) const {
    return target == group || target == name || name.ends_with("." + target);
  }
};

std::vector<Candidate> candidates(const ModelLayout& model) {
  std::vector<Candidate> all;
  for (ModuleId id = 0; id < model.specs.size(); ++id) {
    const ModuleSpec& spec = model.specs[id];
    if (spec.block.empty() || spec.inputs == 0) continue;
    for (const TensorSlot& slot : model.modules[id]) {
      if (slot.is_bias) continue;
      all.push_back({.name = slot.name.substr(0, slot.name.rfind('.')), .group = spec.block, .weight = slot});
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

}  // namespace

std::string down_name(const std::string& projection) {
  return fmt::format("{}{}.lora_A.weight", adapter_prefix, projection);
}

std::string up_name(const std::string& projection) {
  return fmt::format("{}{}.lora_B.weight", adapter_prefix, projection);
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
  for (const std::string& name : projections) ends.insert(last_part(name));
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
    modules[update.down].push_back({.name = down_name(candidate.name),
                                    .module = update.down,
                                    .first_row = std::ssize(update.parts) * rank,
                                    .shape = {rank, weight.shape[1]}});
    const ModuleId up = modules.size();
    modules.emplace_back().push_back({.name = up_name(candidate.name), .module = up, .shape = {weight.shape[0], rank}});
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
