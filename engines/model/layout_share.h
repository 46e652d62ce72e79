#pragma once

#include <memory>

#include "engines/model/adapter_layout.h"
#include "engines/ranks/place.h"

/// What one rank holds of a model. A share has the modules of the whole, whose slots are pieces of the whole's.
namespace troupe {

struct Split {
  /// A team splits the heads, the MLP and the vocabulary: by rows where a branch widens, by columns where it narrows.
  Place in_team;
  /// Teams split the rows of each of those matrices again, into equal runs of whole panels.
  Place among_teams;

  [[nodiscard]] bool is_whole() const { return in_team.size == 1 && among_teams.size == 1; }
};

/// These give the layout itself if it is not split.
std::shared_ptr<const TensorLayout> share_of(const std::shared_ptr<const ModelLayout>& model, Split split);

/// An adapter is small, so every team has all of it.
std::shared_ptr<const AdapterLayout> share_of(const ModelLayout& model,
                                              const std::shared_ptr<const AdapterLayout>& adapter, Split split);

}  // namespace troupe
