#include "pipelines/config/spelling.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <numeric>

namespace troupe {
namespace {

/// Levenshtein's distance, ignoring the case of `word`.
std::size_t edit_distance(const std::string& word, const std::string& name) {
  std::vector<std::size_t> row(name.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : word) {
    const int lower = std::tolower(static_cast<unsigned char>(letter));
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (lower == name[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

std::string last_part(const std::string& key) {
  return key.substr(key.rfind('.') + 1);
}

/// The names that follow `prefix` in the keys, each once.
std::vector<std::string> members(const std::string& prefix, const std::vector<std::string>& keys) {
  std::vector<std::string> names;
  for (const std::string& key : keys) {
    if (!key.starts_with(prefix)) continue;
    const std::string name = key.substr(prefix.size(), key.find('.', prefix.size()) - prefix.size());
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
  return names;
}

/// Only the commonest; docs/recipes.md has the rest, and those of other trainers.
const std::map<std::string, std::string>& keys_for_trl_names() {
  static const std::map<std::string, std::string> keys{{"eval_steps", "eval.every"},
                                                       {"learning_rate", "policy.lr"},
                                                       {"lr_scheduler_type", "policy.schedule"},
                                                       {"max_completion_length", "rollout.max_new_tokens"},
                                                       {"max_grad_norm", "policy.grad_clip"},
                                                       {"max_steps", "run.steps"},
                                                       {"num_generations", "rollout.samples_per_prompt"},
                                                       {"num_train_epochs", "run.epochs"},
                                                       {"output_dir", "run.dir"},
                                                       {"save_steps", "checkpoint.every"}};
  return keys;
}

}  // namespace

std::optional<std::string> nearest_name(const std::string& word, const std::vector<std::string>& names) {
  std::optional<std::string> nearest;
  std::size_t least = std::clamp<std::size_t>(word.size() / 2, 1, word.size() > 15 ? 3 : 2) + 1;
  for (const std::string& name : names) {
    if (const std::size_t distance = edit_distance(word, name); distance < least) {
      least = distance;
      nearest = name;
    }
  }
  return nearest;
}

std::string suggest_key(const std::string& key, const std::vector<std::string>& keys) {
  if (const auto ours = keys_for_trl_names().find(last_part(key)); ours != keys_for_trl_names().end()) {
    const bool of_critic = key.starts_with("critic.") && ours->second.starts_with("policy.");
    return fmt::format("did you mean {}? docs/recipes.md lists the keys for other trainers' flags",
                       of_critic ? "critic." + last_part(ours->second) : ours->second);
  }
  const auto nearest = nearest_name(key, keys);
  std::vector<std::string> meant;
  std::ranges::copy_if(keys, std::back_inserter(meant), [&](const std::string& known) {
    return known.starts_with(key + "_") || last_part(known) == last_part(key);
  });
  if (nearest && (meant.empty() || last_part(*nearest) == last_part(key))) meant = {*nearest};
  if (!meant.empty()) return fmt::format("did you mean {}?", fmt::join(meant, " or "));
  const std::string section = key.substr(0, key.find('.'));
  const std::vector<std::string> siblings = members(section + ".", keys);
  if (!siblings.empty()) return fmt::format("`{}` has: {}", section, fmt::join(siblings, ", "));
  return fmt::format("the sections are: {}", fmt::join(members("", keys), ", "));
}

}  // namespace troupe
