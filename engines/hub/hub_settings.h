#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace troupe {

struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;
  std::string token;
  std::string token_advice = "set HF_TOKEN";  ///< The advice in errors when a repository needs a token and none is set.
  bool offline = false;
  bool symlinks = true;
  bool shows_progress = true;
  /// How long the hub may stay silent during a metadata lookup, and during a download.
  std::chrono::seconds lookup_timeout{10};
  std::chrono::seconds download_timeout{30};
  int attempts = 5;                            ///< Consecutive attempts without progress.
  std::chrono::milliseconds first_pause{250};  ///< Doubles after each failed attempt.
};

/// Reads the variables and the token file that huggingface_hub reads.
HubSettings hub_settings_from_environment();

}  // namespace troupe
