#include "pipelines/checkpoints/manifest.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engines/support/error.h"
#include "engines/support/files.h"
#include "pipelines/checkpoints/checksum.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view seal_start = "{\n  \"xxh128\": \"";

/// `members` is an object's text without its opening brace.
std::string sealed(std::string_view members) {
  return fmt::format("{}{}\",{}", seal_start, checksum_of(members), members);
}

bool is_sealed(std::string_view text) {
  const std::size_t seal = sealed("").size();
  return text.size() > seal && text == sealed(text.substr(seal));
}

[[noreturn]] void report(const std::string& file, const std::string& problem) {
  throw DamagedCheckpoint(file + " " + problem);
}

void require_present(const fs::path& folder, const std::string& file) {
  std::error_code error;
  if (fs::is_regular_file(folder / file, error)) return;
  report(file,
         !error || error == std::errc::no_such_file_or_directory ? "is missing" : "cannot be read: " + error.message());
}

void refuse_newer_format(const fs::path& folder, const Json& manifest) {
  const auto format = manifest.find("format");
  if (format == manifest.end() || !format->is_number_integer() || *format <= checkpoint_format) return;
  throw InputError(
      fmt::format("{}: has checkpoint format {}, and Troupe {} reads up to format {}; resume with the "
                  "release that wrote it, or move that checkpoint away",
                  folder.string(), format->dump(), TROUPE_VERSION, checkpoint_format));
}

}  // namespace

Manifest read_manifest(const fs::path& folder) {
  require_present(folder, manifest_file);
  std::string text;
  try {
    text = read_file(folder / manifest_file);
  } catch (const InputError& error) {
    throw DamagedCheckpoint(error.what());
  }
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const bool intact = is_sealed(text);
  // A later format may be protected in another way.
  if (intact || !text.starts_with(seal_start)) refuse_newer_format(folder, json);
  if (!intact) report(manifest_file, "does not match its checksum");

  Manifest manifest;
  json.at("step").get_to(manifest.step);
  json.at("name").get_to(manifest.name);
  const Json& updates = json.at("updates");
  updates.at("policy").get_to(manifest.policy_updates);
  if (updates.contains("critic")) manifest.critic_updates = updates.at("critic").get<std::int64_t>();
  for (const auto& [path, entry] : json.at("files").items()) {
    Manifest::File& file = manifest.files[path];
    entry.at("bytes").get_to(file.bytes);
    entry.at("xxh128").get_to(file.checksum);
  }
  return manifest;
}

std::string render_manifest(const Manifest& manifest) {
  Json json = {{"format", checkpoint_format},
               {"troupe", TROUPE_VERSION},
               {"step", manifest.step},
               {"name", manifest.name},
               {"files", Json::object()}};
  json["updates"]["policy"] = manifest.policy_updates;
  if (manifest.critic_updates) json["updates"]["critic"] = *manifest.critic_updates;
  for (const auto& [path, file] : manifest.files) {
    json["files"][path] = {{"bytes", file.bytes}, {"xxh128", file.checksum}};
  }
  return sealed(json.dump(2, ' ', false, Json::error_handler_t::replace).substr(1) + "\n");
}

void refuse_newer_checkpoint(const fs::path& folder) try { read_manifest(folder); } catch (const DamagedCheckpoint&) {
  return;
}

Manifest verify_checkpoint(const fs::path& folder) {
  Manifest manifest = read_manifest(folder);
  // Sizes come first, since they cost nothing.
  for (const auto& [path, file] : manifest.files) {
    require_present(folder, path);
    const std::uintmax_t bytes = fs::file_size(folder / path);
    if (bytes != file.bytes) report(path, fmt::format("has {} bytes and should have {}", bytes, file.bytes));
  }
  for (const auto& [path, file] : manifest.files) {
    try {
      if (checksum_of_file(folder / path) != file.checksum) report(path, "does not match its checksum");
    } catch (const std::system_error& error) {
      report(path, "cannot be read: " + error.code().message());
    }
  }
  return manifest;
}

}  // namespace troupe
