#include "apps/tinker/tar.h"

#include <fmt/format.h>

#include <cstdint>
#include <ctime>
#include <fstream>
#include <stdexcept>

#include "engines/support/files.h"

namespace troupe::tinker {
namespace {

constexpr std::size_t block = 512;

/// A GNU tar header, whose size field is binary and so may exceed 8 GiB.
std::string header_of(const std::string& name, std::uint64_t size) {
  if (name.size() >= 100) throw std::runtime_error(name + ": the name is too long for an archive");
  std::string header(block, '\0');
  const auto put = [&](std::size_t at, const std::string& text) { header.replace(at, text.size(), text); };
  put(0, name);
  put(100, "0000644");
  put(108, "0000000");
  put(116, "0000000");
  header[124] = '\x80';
  for (std::size_t byte = 0; byte < sizeof size; ++byte) header[135 - byte] = static_cast<char>(size >> (8 * byte));
  put(136, fmt::format("{:011o}", std::time(nullptr)));
  put(148, "        0");  // The checksum field counts as spaces; the type flag follows it.
  put(257, "ustar  ");
  unsigned sum = 0;
  for (const char byte : header) sum += static_cast<unsigned char>(byte);
  put(148, fmt::format("{:06o}", sum) + '\0');
  return header;
}

}  // namespace

void write_tar(const std::filesystem::path& archive, const std::map<std::string, std::filesystem::path>& files) {
  write_file(archive, [&](std::ostream& out) {
    for (const auto& [name, path] : files) {
      std::ifstream in(path, std::ios::binary | std::ios::ate);
      if (!in) throw std::runtime_error(path.string() + " cannot be read");
      const auto size = static_cast<std::uint64_t>(in.tellg());
      out << header_of(name, size);
      const std::streamoff start = out.tellp();
      if (size > 0) out << in.seekg(0).rdbuf();
      if (out.tellp() != start + static_cast<std::streamoff>(size)) out.setstate(std::ios::badbit);
      out << std::string((block - (size % block)) % block, '\0');
    }
    out << std::string(2 * block, '\0');
  });
}

}  // namespace troupe::tinker
