#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engines/model/layout.h"

namespace troupe {

/// The prefix of each of an adapter's tensors. They are named as in PEFT's files.
inline constexpr std::string_view adapter_prefix = "base_model.model.";

/// Linear layers by their names in transformers, such as `model.layers.0.self_attn.q_proj` and `lm_head`.
using Projections = std::set<std::string>;

/// The projection whose weight the slot is.
std::string projection_of(const TensorSlot& slot);

/// Whether a projection or a target is one of the two stacks of a layer's experts. To peft those are parameters, and
/// not modules.
bool is_expert_stack(const std::string& name);

std::string down_name(const std::string& projection);
std::string up_name(const std::string& projection);

/// The projections that LoraSettings::targets names. Throws InputError.
Projections select_projections(const ModelLayout& model, const std::vector<std::string>& targets);

/// The projections that have a matrix among an adapter's tensors.
Projections projections_in(const ModelLayout& model, const std::vector<std::string>& tensor_names);

/// The shortest targets that select just these, for PEFT and for `select_projections` alike.
std::vector<std::string> targets_for(const ModelLayout& model, const Projections& projections);

/// The tensors that LoRA trains, and where in the model they act.
struct AdapterLayout : TensorLayout {
  AdapterLayout(const ModelLayout& model, Projections adapted, Index chosen_rank, double chosen_alpha);

  /// The LowRank of the model's module `target`. The other ids are the adapter's own.
  struct Update {
    struct Part {
      ModuleId up = 0;
      Index first_row = 0;
    };

    ModuleId target = 0;
    ModuleId down = 0;
    std::vector<Part> parts;
  };

  /// A critic's head is trained whole.
  struct Replacement {
    ModuleId target = 0;
    ModuleId own = 0;
  };

  Projections projections;
  Index rank;
  double alpha;
  std::vector<Update> updates;
  std::optional<Replacement> value_head;

  [[nodiscard]] double scale() const { return alpha / static_cast<double>(rank); }
};

}  // namespace troupe
