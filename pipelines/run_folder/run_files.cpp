#include "pipelines/run_folder/run_files.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "engines/support/append_file.h"
#include "engines/text/unicode/printable.h"

namespace troupe {
namespace {

class LoggableFormatter final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& message, spdlog::memory_buf_t& line) override {
    const std::string text = loggable({message.payload.data(), message.payload.size()});
    spdlog::details::log_msg shown = message;
    shown.payload = text;
    pattern_.format(shown, line);
  }

  [[nodiscard]] std::unique_ptr<spdlog::formatter> clone() const override {
    return std::make_unique<LoggableFormatter>();
  }

 private:
  spdlog::pattern_formatter pattern_;
};

}  // namespace

namespace fs = std::filesystem;

LogFile::LogFile(const fs::path& path, const std::vector<std::string>& earlier_warnings)
    : sink_(std::make_shared<spdlog::sinks::basic_file_sink_mt>(path)) {
  sink_->set_formatter(std::make_unique<LoggableFormatter>());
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
