#include "engines/hub/certificates.h"

#include <curl/curl.h>
#include <unistd.h>

#include <cstdlib>
#include <initializer_list>

namespace troupe {

std::string certificate_bundle() {
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (const char* named = std::getenv(name); named != nullptr && *named != '\0') return named;
  }
  const char* own = curl_version_info(CURLVERSION_NOW)->cainfo;
  if (own == nullptr || ::access(own, R_OK) == 0) return {};
  for (const char* bundle :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (::access(bundle, R_OK) == 0) return bundle;
  }
  return {};
}

void trust_certificates(void* curl) {
  if (const std::string bundle = certificate_bundle(); !bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, bundle.c_str());
  }
  if (const char* folder = std::getenv("SSL_CERT_DIR"); folder != nullptr && *folder != '\0') {
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
  }
}

}  // namespace troupe
