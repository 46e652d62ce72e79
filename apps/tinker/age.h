#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

/// Encryption in the format of age (age-encryption.org/v1), to which the cookbook has its downloads encrypted.
namespace troupe::tinker {

struct AgeRecipient {
  std::string key;  ///< An X25519 public key's 32 bytes.
};

/// Reads `age1...`. Empty for any other text.
std::optional<AgeRecipient> parse_age_recipient(const std::string& text);

/// Blocks. Throws if it cannot read or write.
void age_encrypt(const std::vector<AgeRecipient>& recipients, const std::filesystem::path& from,
                 const std::filesystem::path& to);

}  // namespace troupe::tinker
