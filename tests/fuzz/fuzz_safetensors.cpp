#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "engines/weights/safetensors.h"
#include "tests/fuzz/fuzzer.h"

namespace {

void read_tensors(std::string_view bytes) {
  static const int file = ::memfd_create("safetensors", 0);
  troupe::expect(
      ::ftruncate(file, 0) == 0 && std::cmp_equal(::pwrite(file, bytes.data(), bytes.size(), 0), bytes.size()),
      "the input can be written");
  for (const troupe::StoredTensor& tensor : troupe::list_safetensors("/proc/self/fd/" + std::to_string(file))) {
    troupe::expect(tensor.bytes >= 0 && tensor.offset + tensor.bytes <= std::ssize(bytes), "a tensor lies in its file");
    tensor.read(std::string(static_cast<std::size_t>(tensor.bytes), '\0').data());
  }
}

}  // namespace

/// An input that starts with a brace is a header, and gets its length and some data. Any other is a whole file.
void troupe::fuzz(std::string_view input) {
  const std::uint64_t size = input.size();
  const std::string length(reinterpret_cast<const char*>(&size), sizeof size);
  read_tensors(input.starts_with('{') ? length + std::string(input) + std::string(64, '\0') : std::string(input));
}
