#include "engines/hub/hub_client.h"

#include <spdlog/spdlog.h>

#include <charconv>
#include <optional>
#include <utility>

#include "engines/hub/download_progress.h"
#include "engines/hub/hub_name.h"
#include "engines/hub/partial_file.h"
#include "engines/hub/sha256.h"
#include "engines/support/pause.h"
#include "engines/support/secrets.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

bool may_pass(const HttpReply& reply) {
  return !reply.failure.empty() || reply.status == 408 || reply.status == 429 || reply.status >= 500;
}

/// The hub counts requests in windows of five minutes.
constexpr std::chrono::seconds longest_wait = std::chrono::minutes(10);

/// How long the hub asks a client to wait: from `RateLimit: "resolvers";r=0;t=55`, or else from Retry-After.
std::chrono::seconds asked_wait(const HttpReply& reply) {
  std::string limit = reply.header("ratelimit");
  std::erase(limit, ' ');
  constexpr std::string_view spent = ";r=0;t=";
  const std::size_t at = limit.find(spent);
  if (reply.status != 429 || at == std::string::npos) return reply.retry_after;
  std::uint32_t seconds = 0;
  std::from_chars(limit.data() + at + spent.size(), limit.data() + limit.size(), seconds);
  return std::chrono::seconds(seconds);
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
  std::string address = fmt::format("{}/{}/resolve/{}", settings_.endpoint, model_, url_escaped(revision));
  for (const fs::path& part : fs::path(file)) address += "/" + url_escaped(part);
  return address;
}

std::string HubClient::refusal(const HttpReply& reply, const std::string& revision) const {
  const std::string hub = shown_url(settings_.endpoint);
  const std::string code = reply.header("x-error-code");
  const std::string token_advice =
      settings_.token.empty() ? settings_.token_advice : "check that your token (HF_TOKEN) may read it";
  if (code == "GatedRepo") {
    return fmt::format("it is gated; accept its terms at {}/{} and {}", hub, model_, token_advice);
  }
  if (code == "RevisionNotFound") {
    return fmt::format("has no branch, tag or commit '{}' at {}/{}; check what follows the @", revision, hub, model_);
  }
  return fmt::format(
      "is not a folder here, and {} does not offer it (HTTP {}); check the spelling, and if it is private, {}", hub,
      reply.status, token_advice);
}

std::string HubClient::outage(const HttpReply& reply) const {
  const std::string hub = shown_url(settings_.endpoint);
  if (reply.status == 429) {
    const std::chrono::seconds wait = asked_wait(reply);
    return fmt::format("{} limits the rate of requests (HTTP 429); run again {}{}", hub,
                       wait.count() > 0 ? fmt::format("in {} s", wait.count()) : "later",
                       settings_.token.empty() ? ", or for a higher limit, " + settings_.token_advice : "");
  }
  return fmt::format(
      "cannot reach {} ({}); check the network and HF_ENDPOINT and run again, or name a model's folder. {}", hub,
      reply.failure.empty() ? fmt::format("HTTP {}", reply.status) : reply.failure, offline_advice);
}

HttpReply HubClient::retrying(const std::function<HttpReply()>& request,
                              const std::function<bool()>& progressed) const {
  for (int failures = 1;; ++failures) {
    HttpReply reply = request();
    if (!may_pass(reply)) return reply;
    if (progressed()) failures = 0;
    const std::chrono::seconds wait = asked_wait(reply);
    if (failures >= settings_.attempts || wait > longest_wait) throw HubError(outage(reply));
    if (wait.count() > 0)
      spdlog::warn("{}: waiting {} s, as the hub asks (HTTP {})", model_, wait.count(), reply.status);
    pause_for(wait + settings_.first_pause * (1U << static_cast<unsigned>(std::max(failures - 1, 0))));
  }
}

Listing HubClient::list(const std::string& revision) {
  constexpr std::size_t longest = 256U << 20U;
  std::string body;
  const HttpClient::Sink sink = [&](std::uint64_t position, std::string_view bytes) {
    if (position > longest) throw HubError("the hub's list of its files is too long; check HF_ENDPOINT and any proxy");
    body.resize(position);
    body += bytes;
  };
  const bool is_dataset = model_.starts_with("datasets/");
  const std::string address = fmt::format("{}/api/{}{}/revision/{}", settings_.endpoint, is_dataset ? "" : "models/",
                                          model_, url_escaped(revision));
  const HttpReply reply = retrying([&] { return http_.get(address, 0, sink); }, [] { return false; });
  if (reply.status >= 400) throw HubRefusal(refusal(reply, revision));
  return Listing(body);
}

RemoteFile HubClient::look_up(const std::string& revision, const std::string& file) {
  const HttpReply reply = retrying([&] { return http_.head(url(revision, file)); }, [] { return false; });
  RemoteFile remote{.name = file, .exists = reply.status != 404, .commit = reply.header("x-repo-commit")};
  const bool lacks_revision = reply.header("x-error-code") == "RevisionNotFound";
  // Only a reply that names a commit shows that the model itself exists.
  if (!remote.exists && !lacks_revision && (is_commit(revision) || !remote.commit.empty())) return remote;
  if (reply.status >= 400) throw HubRefusal(refusal(reply, revision));
  if (!read_description(reply, remote)) {
    throw HubError(fmt::format("{} gave no usable commit, ETag and size for {}; check HF_ENDPOINT and any proxy. {}",
                               shown_url(settings_.endpoint), file, offline_advice));
  }
  return remote;
}

void HubClient::complete(const RemoteFile& file, const fs::path& partial) {
  PartialFile output(partial);
  if (output.size() >= file.size) return;
  std::optional<DownloadProgress> progress;
  if (settings_.shows_progress) progress.emplace(file.name, output.size(), file.size);
  const HttpClient::Sink sink = [&](std::uint64_t position, std::string_view bytes) {
    if (position + bytes.size() > file.size) {
      throw HubError(file.name + " is longer than the hub announced; check HF_ENDPOINT and any proxy");
    }
    output.write(position, bytes);
    if (progress) progress->update(output.size());
  };
  const auto request = [&] {
    HttpReply attempt = http_.get(url(file.commit, file.name), output.size(), sink);
    if (output.size() == file.size) attempt.failure.clear();
    return attempt;
  };
  std::uint64_t furthest = output.size();
  const auto progressed = [&] { return std::exchange(furthest, std::max(furthest, output.size())) < output.size(); };
  const HttpReply reply = retrying(request, progressed);
  if (reply.status >= 400) throw HubRefusal(refusal(reply, file.commit));
  output.sync();
}

void HubClient::download(const RemoteFile& file, const fs::path& destination) {
  const fs::path partial = destination.string() + ".incomplete";
  fs::create_directories(destination.parent_path());
  // A partial file from an earlier run may be corrupt, so a resumed download gets a second try from the start.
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
