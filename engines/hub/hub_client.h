#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>

#include "engines/hub/http_client.h"
#include "engines/hub/hub_settings.h"
#include "engines/hub/listing.h"

namespace troupe {

/// The hub was out of reach, refused, or sent something wrong. The text gives the cause and the remedy.
class HubError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The hub was reached, and refused the request.
class HubRefusal : public HubError {
 public:
  using HubError::HubError;
};

struct RemoteFile {
  std::string name;
  bool exists = false;
  std::string commit;  ///< A mirror may leave it out for a file that does not exist.
  std::string etag;    ///< Names the blob. For a large file it is the SHA-256.
  std::uint64_t size = 0;
};

/// A client for one model, or for `datasets/OWNER/NAME`. Transient failures are retried; then calls throw HubError.
class HubClient {
 public:
  HubClient(std::string model, const HubSettings& settings);

  Listing list(const std::string& revision);

  RemoteFile look_up(const std::string& revision, const std::string& file);

  /// `destination` appears only once it is complete and verified. A partial download beside it is resumed.
  void download(const RemoteFile& file, const std::filesystem::path& destination);

 private:
  [[nodiscard]] std::string url(const std::string& revision, const std::string& file) const;
  [[nodiscard]] std::string refusal(const HttpReply& reply, const std::string& revision) const;
  [[nodiscard]] std::string outage(const HttpReply& reply) const;

  /// `progressed` says whether the failed attempt got further than any before, which resets the attempt count.
  HttpReply retrying(const std::function<HttpReply()>& request, const std::function<bool()>& progressed) const;

  void complete(const RemoteFile& file, const std::filesystem::path& partial);

  std::string model_;
  HubSettings settings_;
  HttpClient http_;
};

/// Ends every message that says the hub cannot be used.
inline constexpr const char* offline_advice = "To try Troupe without a network, train configs/tiny.yaml";

}  // namespace troupe
