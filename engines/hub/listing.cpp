#include "engines/hub/listing.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>

#include "engines/hub/hub_client.h"
#include "engines/hub/hub_name.h"

namespace troupe {

Listing::Listing(const std::string& json) try {
  const auto description = nlohmann::json::parse(json);
  commit = description.at("sha").get<std::string>();
  for (const auto& sibling : description.at("siblings")) {
    const std::filesystem::path file = sibling.at("rfilename").get<std::string>();
    if (file.is_relative() && std::ranges::find(file, "..") == file.end()) files.push_back(file);
  }
  if (!is_plain_name(commit)) throw HubError("the hub named no usable commit; check HF_ENDPOINT and any proxy");
} catch (const nlohmann::json::exception&) {
  throw HubError("the hub's list of its files cannot be read; check HF_ENDPOINT and any proxy");
}

std::string Listing::json() const {
  auto siblings = nlohmann::json::array();
  for (const std::string& file : files) siblings.push_back({{"rfilename", file}});
  return nlohmann::json{{"sha", commit}, {"siblings", siblings}}.dump();
}

}  // namespace troupe
