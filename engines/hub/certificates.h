#pragma once

#include <string>

namespace troupe {

/// The CA bundle that the environment names. Otherwise the system's, if libcurl's built-in path is missing, as it is
/// when libcurl has been relocated into the release archive. Otherwise empty.
std::string certificate_bundle();

/// Makes a libcurl handle trust `certificate_bundle`, and SSL_CERT_DIR.
void trust_certificates(void* curl);

}  // namespace troupe
