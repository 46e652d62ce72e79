#include "engines/network/run_keys.h"

#include <nlohmann/json.hpp>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509.h>
#include <zmq.h>

#include <array>
#include <memory>

#include "engines/support/error.h"

namespace troupe {
namespace {

constexpr long day = 24L * 60 * 60;
constexpr std::size_t curve_key_length = 40;

void require(bool succeeded) {
  if (!succeeded) throw std::runtime_error("could not make the run's keys");
}

template <class Write>
std::string to_pem(const Write& write) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> memory(BIO_new(BIO_s_mem()), BIO_free);
  require(memory && write(memory.get()) == 1);
  char* data = nullptr;
  const long size = BIO_ctrl(memory.get(), BIO_CTRL_INFO, 0, static_cast<void*>(&data));
  return {data, static_cast<std::size_t>(size)};
}

std::string self_signed_certificate(EVP_PKEY* key) {
  const std::unique_ptr<X509, decltype(&X509_free)> owned(X509_new(), X509_free);
  X509* certificate = owned.get();
  require(certificate != nullptr);
  X509_NAME* name = X509_get_subject_name(certificate);
  const auto* common_name = reinterpret_cast<const unsigned char*>("troupe");
  // The certificate's validity starts in the past, since the hosts' clocks may differ.
  require(X509_gmtime_adj(X509_getm_notBefore(certificate), -365 * day) != nullptr &&
          X509_gmtime_adj(X509_getm_notAfter(certificate), 3650 * day) != nullptr &&
          X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, common_name, -1, -1, 0) == 1 &&
          X509_set_issuer_name(certificate, name) == 1 && X509_set_pubkey(certificate, key) == 1 &&
          X509_sign(certificate, key, EVP_sha256()) > 0);
  return to_pem([&](BIO* out) { return PEM_write_bio_X509(out, certificate); });
}

}  // namespace

RunKeys RunKeys::generate() {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"),
                                                                EVP_PKEY_free);
  std::array<char, curve_key_length + 1> open{};
  std::array<char, curve_key_length + 1> secret{};
  require(key && zmq_curve_keypair(open.data(), secret.data()) == 0);
  return {.certificate = self_signed_certificate(key.get()),
          .private_key = to_pem([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          }),
          .curve_public = open.data(),
          .curve_secret = secret.data()};
}

RunKeys RunKeys::parse(std::string_view text) {
  try {
    const auto json = nlohmann::json::parse(text);
    RunKeys keys{json.at("certificate"), json.at("private_key"), json.at("curve_public"), json.at("curve_secret")};
    if (keys.curve_public.size() == curve_key_length && keys.curve_secret.size() == curve_key_length) return keys;
  } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch): its text would quote the secrets.
  }
  throw InputError("these are not a run's keys; give the file keys.json from the run's folder");
}

std::string RunKeys::line() const {
  return nlohmann::json{{"certificate", certificate},
                        {"private_key", private_key},
                        {"curve_public", curve_public},
                        {"curve_secret", curve_secret}}
             .dump() +
         "\n";
}

}  // namespace troupe
