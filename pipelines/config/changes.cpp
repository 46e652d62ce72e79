#include "pipelines/config/changes.h"

#include <fmt/format.h>

#include <algorithm>

#include "engines/support/secrets.h"
#include "pipelines/config/render.h"

namespace troupe {
namespace {

/// The earlier launch's secrets are known only from its config.
std::string shown_setting(const std::string& key, const std::string& value) {
  if (is_within(key, "cluster.env") || key == "cluster.setup") return std::string(secret_mask);
  register_command_secrets(value);
  return mask_secrets(value);
}

}  // namespace

std::vector<std::string> changed_settings(const std::string& before, const std::string& now) {
  const std::vector<RenderedSetting> earlier = rendered_settings(before);
  std::vector<std::string> changes;
  for (const auto& [key, value, unused] : rendered_settings(now)) {
    const auto old = std::ranges::find(earlier, key, &RenderedSetting::key);
    if (old == earlier.end() || old->value == value || (unused && old->unused)) continue;
    changes.push_back(fmt::format("{} from {} to {}", key, shown_setting(key, old->value), shown_setting(key, value)));
  }
  return changes;
}

}  // namespace troupe
