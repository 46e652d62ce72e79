#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace troupe {

struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;
  std::string token;
  std::string token_advice = "set HF_TOKEN";  ///< What to do about a repository that wants a token, if there is none.
  bool offline = false;
  bool symlinks = true;
  bool shows_progress = true;
  /// How long the hub may stay silent when asked about a file, and while it sends one.
  std::chrono::seconds lookup_timeout{10};
  std::chrono::seconds download_timeout{30};
  int attempts = 5;                            ///< In a row, without progress.
  std::chrono::milliseconds first_pause{250};  ///< Doubles after each failed attempt.
};

/// Reads the variables and the token file that huggingface_hub reads.
HubSettings hub_settings_from_environment();

}  // namespace troupe
