#include "apps/tinker/age.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <string_view>

#include "engines/support/files.h"

namespace troupe::tinker {
namespace {

constexpr std::size_t age_key_bytes = 32;
constexpr std::size_t age_tag_bytes = 16;
constexpr std::size_t age_chunk_bytes = 1 << 16;

template <class T>
using OpenSslPtr = std::unique_ptr<T, void (*)(T*)>;

const unsigned char* octets(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

unsigned char* writable(std::string& text) {
  return reinterpret_cast<unsigned char*>(text.data());
}

void check_openssl(bool succeeded) {
  if (!succeeded) throw std::runtime_error("OpenSSL could not encrypt to these age recipients");
}

std::string secret_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  check_openssl(RAND_bytes(writable(bytes), static_cast<int>(count)) == 1);
  return bytes;
}

std::string unpadded_base64(std::string_view bytes) {
  std::string text((bytes.size() / 3 * 4) + 5, '\0');
  EVP_EncodeBlock(writable(text), octets(bytes), static_cast<int>(bytes.size()));
  return text.substr(0, ((bytes.size() * 4) + 2) / 3);
}

std::string hmac_sha256(const std::string& key, std::string_view text) {
  std::string digest(age_key_bytes, '\0');
  check_openssl(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), octets(text), text.size(),
                     writable(digest), nullptr) != nullptr);
  return digest;
}

/// HKDF, for one block of output.
std::string derived_key(std::string_view secret, const std::string& salt, const std::string& purpose) {
  return hmac_sha256(hmac_sha256(salt, secret), purpose + '\x01');
}

/// ChaCha20-Poly1305. The nonce is a big-endian counter, and then a flag for the payload's last chunk.
std::string sealed_chunk(std::string_view key, std::string_view text, std::uint64_t counter, bool last) {
  std::array<unsigned char, 12> nonce{};
  for (std::size_t byte = 0; byte < sizeof counter; ++byte) nonce.at(10 - byte) = (counter >> (8 * byte)) & 0xffU;
  nonce.back() = last ? 1 : 0;
  const OpenSslPtr<EVP_CIPHER_CTX> cipher(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  std::string out(text.size() + age_tag_bytes, '\0');
  unsigned char* const tag = writable(out) + text.size();
  int written = 0;
  check_openssl(
      cipher && EVP_EncryptInit_ex(cipher.get(), EVP_chacha20_poly1305(), nullptr, octets(key), nonce.data()) == 1 &&
      EVP_EncryptUpdate(cipher.get(), writable(out), &written, octets(text), static_cast<int>(text.size())) == 1 &&
      EVP_EncryptFinal_ex(cipher.get(), tag, &written) == 1 &&
      EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_AEAD_GET_TAG, age_tag_bytes, tag) == 1);
  return out;
}

/// The header's lines that give one recipient the file's key.
std::string stanza_for(const AgeRecipient& recipient, std::string_view file_key) {
  const std::string secret = secret_bytes(age_key_bytes);
  const OpenSslPtr<EVP_PKEY> own(EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, octets(secret), secret.size()),
                                 EVP_PKEY_free);
  const OpenSslPtr<EVP_PKEY> peer(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, octets(recipient.key), recipient.key.size()),
      EVP_PKEY_free);
  check_openssl(own && peer);
  const OpenSslPtr<EVP_PKEY_CTX> exchange(EVP_PKEY_CTX_new(own.get(), nullptr), EVP_PKEY_CTX_free);
  std::string share(age_key_bytes, '\0');
  std::string agreed(age_key_bytes, '\0');
  std::size_t size = age_key_bytes;
  check_openssl(exchange && EVP_PKEY_get_raw_public_key(own.get(), writable(share), &size) == 1 &&
                EVP_PKEY_derive_init(exchange.get()) == 1 &&
                EVP_PKEY_derive_set_peer(exchange.get(), peer.get()) == 1 &&
                EVP_PKEY_derive(exchange.get(), writable(agreed), &size) == 1);
  const std::string key = derived_key(agreed, share + recipient.key, "age-encryption.org/v1/X25519");
  return "-> X25519 " + unpadded_base64(share) + "\n" +
         unpadded_base64(sealed_chunk(key, file_key, 0, /*last=*/false)) + "\n";
}

/// Bech32's checksum, which is 1 for valid text.
std::uint32_t bech32_remainder(const std::vector<std::uint32_t>& groups) {
  constexpr std::array<std::uint32_t, 5> generator{0x3b6a57b2, 0x26508e6d, 0x1ea119fa, 0x3d4233dd, 0x2a1462b3};
  std::uint32_t remainder = 1;
  for (const std::uint32_t group : groups) {
    const std::uint32_t top = remainder >> 25U;
    remainder = ((remainder & 0x1ffffffU) << 5U) ^ group;
    for (std::size_t bit = 0; bit < generator.size(); ++bit) remainder ^= ((top >> bit) & 1U) * generator.at(bit);
  }
  return remainder;
}

}  // namespace

std::optional<AgeRecipient> parse_age_recipient(const std::string& text) {
  constexpr std::string_view alphabet = "qpzry9x8gf2tvdw0s3jn54khce6mua7l";
  constexpr std::string_view prefix = "age1";
  constexpr std::size_t letters = 58;  // 52 for the key, and 6 for the checksum.
  if (!text.starts_with(prefix) || text.size() != prefix.size() + letters) return std::nullopt;
  std::vector<std::uint32_t> groups{3, 3, 3, 0, 1, 7, 5};  // The high and the low bits of "age".
  AgeRecipient recipient;
  std::uint32_t pending = 0;
  std::uint32_t bits = 0;
  for (const char letter : text.substr(prefix.size())) {
    const std::size_t value = alphabet.find(letter);
    if (value == std::string_view::npos) return std::nullopt;
    pending = (pending << 5U) | groups.emplace_back(value);
    bits += 5;
    if (bits < 8) continue;
    bits -= 8;
    recipient.key += static_cast<char>(pending >> bits);
  }
  recipient.key.resize(age_key_bytes);
  return bech32_remainder(groups) == 1 ? std::optional(recipient) : std::nullopt;
}

void age_encrypt(const std::vector<AgeRecipient>& recipients, const std::filesystem::path& from,
                 const std::filesystem::path& to) {
  const std::string file_key = secret_bytes(16);
  const std::string nonce = secret_bytes(16);
  const std::string key = derived_key(file_key, nonce, "payload");
  std::string header = "age-encryption.org/v1\n";
  for (const AgeRecipient& recipient : recipients) header += stanza_for(recipient, file_key);
  header += "---";
  write_file(to, [&](std::ostream& out) {
    out << header << ' ' << unpadded_base64(hmac_sha256(derived_key(file_key, "", "header"), header)) << '\n' << nonce;
    std::ifstream in(from, std::ios::binary);
    std::uintmax_t left = std::filesystem::file_size(from);
    std::string chunk;
    for (std::uint64_t counter = 0; out && (counter == 0 || left > 0); ++counter) {
      chunk.resize(std::min<std::uintmax_t>(left, age_chunk_bytes));
      if (!in.read(chunk.data(), std::ssize(chunk))) throw std::runtime_error(from.string() + " cannot be read");
      left -= chunk.size();
      out << sealed_chunk(key, chunk, counter, left == 0);
    }
  });
}

}  // namespace troupe::tinker
