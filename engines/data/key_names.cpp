#include "engines/data/key_names.h"

#include <algorithm>

#include "engines/text/utf8.h"

namespace troupe {
namespace {

bool is_padding(char32_t code) {
  return is_white_space(code) || code == 0xFEFF || code == 0x200B || code == 0x1A;
}

char plain(char byte) {
  if (byte >= 'A' && byte <= 'Z') return static_cast<char>(byte - 'A' + 'a');
  return byte == ' ' ? '_' : byte;
}

}  // namespace

std::string_view unpadded(std::string_view text) {
  while (!text.empty() && is_padding(first_character(text).code)) text.remove_prefix(first_character(text).size);
  while (!text.empty() && is_padding(last_character(text).code)) text.remove_suffix(last_character(text).size);
  return text;
}

std::string plain_name(std::string_view name) {
  std::string result(unpadded(name));
  std::ranges::transform(result, result.begin(), plain);
  return result;
}

bool same_name(std::string_view first, std::string_view second) {
  return std::ranges::equal(unpadded(first), unpadded(second), {}, plain, plain);
}

}  // namespace troupe
