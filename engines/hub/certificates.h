#pragma once

namespace troupe {

/// A libcurl that was moved, as in the archive, has lost its certificates. This then sets SSL_CERT_FILE to the
/// system's, unless the user has named some. Call it before there are other threads.
void find_certificates();

}  // namespace troupe
