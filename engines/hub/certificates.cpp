#include "engines/hub/certificates.h"

#include <curl/curl.h>
#include <unistd.h>

#include <cstdlib>
#include <initializer_list>

namespace troupe {

void find_certificates() {
  const char* own = curl_version_info(CURLVERSION_NOW)->cainfo;
  if (own == nullptr || ::access(own, R_OK) == 0) return;
  if (std::getenv("REQUESTS_CA_BUNDLE") != nullptr || std::getenv("CURL_CA_BUNDLE") != nullptr) return;
  for (const char* bundle :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (::access(bundle, R_OK) == 0) ::setenv("SSL_CERT_FILE", bundle, /*replace=*/0);
  }
}

}  // namespace troupe
