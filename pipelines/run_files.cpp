#include "pipelines/run_files.h"

#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "pipelines/append_file.h"

namespace troupe {

namespace fs = std::filesystem;

LogFile::LogFile(const fs::path& path, const std::vector<std::string>& earlier_warnings)
    : sink_(std::make_shared<spdlog::sinks::basic_file_sink_mt>(path)) {
  spdlog::logger file_only("", sink_);
  for (const std::string& warning : earlier_warnings) file_only.warn(warning);
  spdlog::default_logger()->sinks().push_back(sink_);
  spdlog::default_logger()->flush_on(spdlog::level::trace);
}

LogFile::~LogFile() {
  std::erase(spdlog::default_logger()->sinks(), sink_);
}

KeysFile::KeysFile(fs::path path, const std::optional<RunKeys>& keys) : path_(std::move(path)) {
  fs::remove(path_);
  if (keys) AppendFile(path_, fs::perms::owner_read | fs::perms::owner_write).append(keys->line());
}

KeysFile::~KeysFile() {
  std::error_code ignored;
  fs::remove(path_, ignored);
}

}  // namespace troupe
