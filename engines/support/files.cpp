#include "engines/support/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "engines/support/durable.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

[[noreturn]] void fail_to_write(const std::filesystem::path& path) {
  throw std::system_error(errno, std::generic_category(), path.string() + ": cannot be written");
}

void publish(const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& make_draft) {
  const std::filesystem::path draft = path.string() + ".partial";
  try {
    make_draft(draft);
    sync_to_disk(draft);
    std::filesystem::rename(draft, path);
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove_all(draft, ignored);
    throw;
  }
  sync_to_disk(std::filesystem::absolute(path).parent_path());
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
  publish(path, [&](const std::filesystem::path& draft) {
    std::ofstream stream(draft, std::ios::binary);
    if (stream) write(stream);
    if (stream) stream.close();
    if (!stream) fail_to_write(path);
  });
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  write_file(path, [content](std::ostream& stream) { stream << content; });
}

void write_private_file(const std::filesystem::path& path, std::string_view content) {
  publish(path, [&](const std::filesystem::path& draft) {
    // It is private from its creation, since a reader could keep it open across a later change of mode.
    std::filesystem::remove(draft);
    const int descriptor = ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0) fail_to_write(path);
    ::close(descriptor);
    if (!(std::ofstream(draft, std::ios::binary) << content << std::flush)) fail_to_write(path);
  });
}

bool is_inside(const std::filesystem::path& path, const std::filesystem::path& folder) {
  std::error_code ignored;
  for (std::filesystem::path above = std::filesystem::canonical(path, ignored); above.has_relative_path();
       above = above.parent_path()) {
    if (std::filesystem::equivalent(above, folder, ignored)) return true;
  }
  return false;
}

void write_folder(const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& fill) {
  publish(path, [&](const std::filesystem::path& draft) {
    std::filesystem::remove_all(draft);
    std::filesystem::create_directories(draft);
    fill(draft);
  });
}

}  // namespace troupe
