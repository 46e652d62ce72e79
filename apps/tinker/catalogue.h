#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "apps/tinker/fields.h"
#include "apps/tinker/request.h"
#include "engines/http/http_server.h"
#include "pipelines/serve/models.h"

namespace troupe::tinker {

inline constexpr std::string_view downloads_path = "/downloads/";

/// The routes that list, describe, download, renew and delete what clients have saved. They throw InputError or
/// NotFound.
class Catalogue {
 public:
  /// Archives stay in `scratch` until their download links expire.
  Catalogue(const SavedModels& saved, const Models& models, RoleClient& roles, std::string base_model,
            std::filesystem::path scratch);
  ~Catalogue();
  Catalogue(const Catalogue&) = delete;
  Catalogue& operator=(const Catalogue&) = delete;

  /// `route` holds the parts of the path after /api/v1/. Returns false if this class does not serve that route.
  bool handle(const Request& request, const std::vector<std::string>& route, const Respond& respond);

  /// Needs no API key, since the link's random path is the secret.
  [[nodiscard]] HttpResponse download(const std::string& path) const;

  /// Removes expired links and checkpoints.
  void expire();

 private:
  struct Link {
    std::filesystem::path file;
    std::int64_t expires = 0;
  };

  /// One for each version of a checkpoint, however many links it has.
  struct Archive {
    std::filesystem::path file;
    std::vector<std::function<void(const Problem*)>> waiting;  ///< Empty once the file is written.
  };

  [[nodiscard]] Json describe(const SavedEntry& entry) const;
  [[nodiscard]] Json checkpoints(const std::string& model) const;
  [[nodiscard]] Json runs() const;
  [[nodiscard]] Json run(const std::string& model) const;
  [[nodiscard]] Json weights_info(const std::string& uri) const;
  bool handle_checkpoint(const Request& request, const std::vector<std::string>& route, const Respond& respond);
  void link_to_archive(const SavedPath& path, const std::string& host, const Respond& respond);
  std::string link_to(const std::filesystem::path& file, const std::string& host);

  const SavedModels& saved_;
  const Models& models_;
  RoleClient& roles_;
  std::string base_model_;
  std::filesystem::path scratch_;
  std::map<std::string, Link> links_;        ///< By the paths of their URLs.
  std::map<std::string, Archive> archives_;  ///< By the checkpoint's path and time.
};

}  // namespace troupe::tinker
