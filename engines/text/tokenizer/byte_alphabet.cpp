#include "engines/text/tokenizer/byte_alphabet.h"

#include <array>

#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

/// Printable Latin-1 bytes stand for themselves, and the other 68 take the codes from 256 up.
struct Alphabet {
  std::array<char32_t, 256> code_of_byte{};
  std::array<std::optional<char>, 256 + 68> byte_of_code{};
};

constexpr Alphabet alphabet = [] {
  Alphabet made;
  char32_t spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
    const char32_t code = printable ? byte : spare++;
    made.code_of_byte[byte] = code;
    made.byte_of_code[code] = static_cast<char>(byte);
  }
  return made;
}();

}  // namespace

std::optional<std::string> bytes_from_spelling(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const Utf8Character character = first_character(spelling);
    const auto byte =
        character.code < alphabet.byte_of_code.size() ? alphabet.byte_of_code[character.code] : std::nullopt;
    if (!byte) return std::nullopt;
    bytes += *byte;
    spelling.remove_prefix(character.size);
  }
  return bytes;
}

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) append_utf8(spelling, alphabet.code_of_byte[static_cast<unsigned char>(byte)]);
  return spelling;
}

}  // namespace troupe
