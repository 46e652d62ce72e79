#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// The secrets that every process of one run shares. Whoever holds them is part of the run.
struct RunKeys {
  std::string certificate;   ///< PEM. Self-signed, and the only one that TLS trusts, at both ends.
  std::string private_key;   ///< PEM.
  std::string curve_public;  ///< Z85. Both ends of a ZeroMQ connection use this one pair.
  std::string curve_secret;

  static RunKeys generate();

  /// Throws InputError unless `text` came from `line`.
  static RunKeys parse(std::string_view text);

  /// One line, with its newline, for a file or a pipe.
  [[nodiscard]] std::string line() const;
};

}  // namespace troupe
