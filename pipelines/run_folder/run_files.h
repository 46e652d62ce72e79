#pragma once

#include <spdlog/common.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engines/network/run_keys.h"

/// Files that a run has for as long as it lasts.
namespace troupe {

/// While it lives, whatever is logged is also appended to a file. No other thread may log while it is constructed or
/// destroyed.
class LogFile {
 public:
  LogFile(const std::filesystem::path& path, const std::vector<std::string>& earlier_warnings);
  ~LogFile();
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;

 private:
  spdlog::sink_ptr sink_;
};

/// The file of this launch's encryption keys, which only its owner can read. An earlier launch's file is removed, even
/// if this launch has no keys.
class KeysFile {
 public:
  KeysFile(std::filesystem::path path, const std::optional<RunKeys>& keys);
  ~KeysFile();
  KeysFile(const KeysFile&) = delete;
  KeysFile& operator=(const KeysFile&) = delete;

 private:
  std::filesystem::path path_;
};

}  // namespace troupe
