#include "engines/scripts/python_helpers.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <system_error>

namespace troupe {
namespace {

/// A minimal zip writer, enough for Python's imports: uncompressed files, with no dates.
class ZipWriter {
 public:
  void add(std::string_view name, std::string_view text) {
    const auto* bytes = reinterpret_cast<const Bytef*>(text.data());
    const std::string header = numbers(2, {version, 0, 0, 0, earliest_date}) +
                               numbers(4, {::crc32_z(0, bytes, text.size()), text.size(), text.size()}) +
                               numbers(2, {name.size(), 0});
    directory_ += "PK\1\2" + numbers(2, {version}) + header + numbers(2, {0, 0, 0}) + numbers(4, {0, files_.size()});
    directory_ += name;
    files_.append("PK\3\4").append(header).append(name).append(text);
    ++count_;
  }

  [[nodiscard]] std::string bytes() const {
    return files_ + directory_ + "PK\5\6" + numbers(2, {0, 0, count_, count_}) +
           numbers(4, {directory_.size(), files_.size()}) + numbers(2, {0});
  }

 private:
  static constexpr std::uint64_t version = 20;
  static constexpr std::uint64_t earliest_date = 0x21;

  static std::string numbers(unsigned width, std::initializer_list<std::uint64_t> values) {
    std::string little_endian;
    for (const std::uint64_t value : values) {
      for (unsigned byte = 0; byte < width; ++byte) little_endian += static_cast<char>(value >> (8 * byte));
    }
    return little_endian;
  }

  std::string files_;
  std::string directory_;
  std::uint64_t count_ = 0;
};

/// python/troupe_scripts.py reads this layout.
std::string archive_of(const Scripts& scripts) {
  ZipWriter zip;
  for (const EmbeddedFile& file : python_helpers()) zip.add(file.name, file.text);
  std::string paths;
  std::size_t index = 0;
  for (const auto& [path, text] : scripts) {
    if (!is_python(path, text)) continue;
    std::error_code unreadable;
    paths += path + '\0' + std::filesystem::weakly_canonical(path, unreadable).string() + '\0';
    zip.add("troupe-scripts/" + std::to_string(index++), text);
  }
  if (index > 0) {
    zip.add("troupe-scripts/paths", paths);
    zip.add("sitecustomize.py", "import troupe_scripts\ntroupe_scripts.install()\n");
  }
  return zip.bytes();
}

}  // namespace

PythonArchive::PythonArchive(const Scripts& scripts) : descriptor_(::memfd_create("troupe-python", MFD_CLOEXEC)) {
  const std::string bytes = archive_of(scripts);
  if (descriptor_ >= 0 && ::write(descriptor_, bytes.data(), bytes.size()) == std::ssize(bytes)) return;
  const int error = errno;
  ::close(descriptor_);
  throw std::system_error(error, std::generic_category(), "cannot keep the Python helpers in memory");
}

PythonArchive::~PythonArchive() {
  ::close(descriptor_);
}

}  // namespace troupe
