#pragma once

#include <string>

namespace troupe {

/// The file of certificates that the environment names. Else the system's if libcurl has lost its own, as it has once
/// it is moved, like the archive's. Else empty.
std::string certificate_bundle();

/// Makes a libcurl handle trust `certificate_bundle`, and SSL_CERT_DIR.
void trust_certificates(void* curl);

}  // namespace troupe
