#include "engines/support/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "engines/support/error.h"

namespace troupe {
namespace {

bool sync_to_disk(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool synced = ::fsync(descriptor) == 0;
  ::close(descriptor);
  return synced;
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) throw InputError(path.string() + ": is a folder; name a file");
  const std::ifstream stream(path, std::ios::binary);
  if (!stream) throw InputError(path.string() + ": cannot be read: " + std::generic_category().message(errno));
  std::ostringstream content;
  content << stream.rdbuf();
  return std::move(content).str();
}

void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write) {
  const std::filesystem::path draft = path.string() + ".partial";
  try {
    std::ofstream stream(draft, std::ios::binary);
    if (stream) write(stream);
    stream.close();
    if (!stream || !sync_to_disk(draft)) {
      throw std::system_error(errno, std::generic_category(), path.string() + ": cannot be written");
    }
    std::filesystem::rename(draft, path);
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove(draft, ignored);
    throw;
  }
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  write_file(path, [content](std::ostream& stream) { stream << content; });
}

}  // namespace troupe
