#include "engines/hub/hub_client.h"

#include <spdlog/fmt/fmt.h>

#include <charconv>
#include <utility>

#include "engines/hub/download_progress.h"
#include "engines/hub/hub_cache.h"
#include "engines/hub/partial_file.h"
#include "engines/hub/pause.h"
#include "engines/hub/sha256.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

bool may_pass(const HttpReply& reply) {
  return !reply.failure.empty() || reply.status == 408 || reply.status == 429 || reply.status >= 500;
}

/// A large file's own ETag and size come with the redirect to its storage.
std::string linked_header(const HttpReply& reply, const std::string& linked, const std::string& plain) {
  return reply.header(reply.headers.contains(linked) ? linked : plain);
}

bool read_description(const HttpReply& reply, RemoteFile& file) {
  file.etag = linked_header(reply, "x-linked-etag", "etag");
  if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
  std::erase(file.etag, '"');
  const std::string size = linked_header(reply, "x-linked-size", "content-length");
  const bool has_size = std::from_chars(size.data(), size.data() + size.size(), file.size).ec == std::errc();
  return has_size && is_plain_name(file.etag) && is_plain_name(file.commit);
}

bool is_intact(const RemoteFile& file, const fs::path& path) {
  constexpr std::size_t sha256_digits = 64;
  return fs::file_size(path) == file.size && (file.etag.size() != sha256_digits || sha256_of_file(path) == file.etag);
}

}  // namespace

HubClient::HubClient(std::string model, const HubSettings& settings)
    : model_(std::move(model)), settings_(settings), http_(settings) {}

std::string HubClient::url(const std::string& revision, const std::string& file) const {
  std::string address = fmt::format("{}/{}/resolve/{}", settings_.endpoint, model_, revision);
  for (const fs::path& part : fs::path(file)) address += "/" + url_escaped(part);
  return address;
}

std::string HubClient::refusal(const HttpReply& reply) const {
  const char* token_advice = settings_.token.empty() ? "set HF_TOKEN" : "check that your token (HF_TOKEN) may read it";
  if (reply.header("x-error-code") == "GatedRepo") {
    return fmt::format("it is gated; accept its terms at {}/{} and {}", settings_.endpoint, model_, token_advice);
  }
  return fmt::format(
      "is not a folder here, and {} does not offer it (HTTP {}); check the spelling, and if it is private, {}",
      settings_.endpoint, reply.status, token_advice);
}

HttpReply HubClient::retrying(const std::function<HttpReply()>& request,
                              const std::function<bool()>& progressed) const {
  for (int failures = 1;; ++failures) {
    HttpReply reply = request();
    if (!may_pass(reply)) return reply;
    if (progressed()) failures = 0;
    if (failures >= settings_.attempts) {
      const std::string cause = reply.failure.empty() ? fmt::format("HTTP {}", reply.status) : reply.failure;
      throw HubError(fmt::format(
          "cannot reach {} ({}); check the network and HF_ENDPOINT and run again, or name a model's folder. {}",
          settings_.endpoint, cause, offline_advice));
    }
    pause_for(settings_.first_pause * (1U << static_cast<unsigned>(std::max(failures - 1, 0))));
  }
}

std::string HubClient::describe(const std::string& revision) {
  constexpr std::size_t longest = 256U << 20U;
  std::string body;
  const HttpClient::Sink sink = [&](std::uint64_t position, std::string_view bytes) {
    if (position > longest) throw HubError("the hub's list of its files is too long; check HF_ENDPOINT and any proxy");
    body.resize(position);
    body += bytes;
  };
  const std::string address = fmt::format("{}/api/{}/revision/{}", settings_.endpoint, model_, revision);
  const HttpReply reply = retrying([&] { return http_.get(address, 0, sink); }, [] { return false; });
  if (reply.status >= 400) throw HubError(refusal(reply));
  return body;
}

RemoteFile HubClient::look_up(const std::string& revision, const std::string& file) {
  const HttpReply reply = retrying([&] { return http_.head(url(revision, file)); }, [] { return false; });
  RemoteFile remote{.name = file, .exists = reply.status != 404, .commit = reply.header("x-repo-commit")};
  // Only a reply that names a commit shows that the model itself exists.
  if (!remote.exists && (revision != "main" || !remote.commit.empty())) return remote;
  if (reply.status >= 400) throw HubError(refusal(reply));
  if (!read_description(reply, remote)) {
    throw HubError(fmt::format("{} gave no usable commit, ETag and size for {}; check HF_ENDPOINT and any proxy. {}",
                               settings_.endpoint, file, offline_advice));
  }
  return remote;
}

void HubClient::complete(const RemoteFile& file, const fs::path& partial) {
  PartialFile output(partial);
  if (output.size() >= file.size) return;
  DownloadProgress progress(file.name, output.size(), file.size);
  const HttpClient::Sink sink = [&](std::uint64_t position, std::string_view bytes) {
    if (position + bytes.size() > file.size) {
      throw HubError(file.name + " is longer than the hub announced; check HF_ENDPOINT and any proxy");
    }
    output.write(position, bytes);
    progress.update(output.size());
  };
  const auto request = [&] {
    HttpReply attempt = http_.get(url(file.commit, file.name), output.size(), sink);
    if (output.size() == file.size) attempt.failure.clear();
    return attempt;
  };
  std::uint64_t furthest = output.size();
  const auto progressed = [&] { return std::exchange(furthest, std::max(furthest, output.size())) < output.size(); };
  const HttpReply reply = retrying(request, progressed);
  if (reply.status >= 400) throw HubError(refusal(reply));
  output.sync();
}

void HubClient::download(const RemoteFile& file, const fs::path& destination) {
  const fs::path partial = destination.string() + ".incomplete";
  fs::create_directories(destination.parent_path());
  // Damage may lie in what an earlier run left, so that earns a second try from the start.
  for (int tries = fs::exists(partial) ? 2 : 1; tries > 0; --tries) {
    complete(file, partial);
    if (is_intact(file, partial)) {
      fs::rename(partial, destination);
      return;
    }
    fs::remove(partial);
  }
  throw HubError(file.name +
                 " arrived with the wrong size or SHA-256 and was discarded; run again, or check any proxy");
}

}  // namespace troupe
