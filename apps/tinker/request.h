#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include "apps/tinker/fields.h"
#include "apps/tinker/futures.h"
#include "apps/tinker/protobuf.h"
#include "engines/http/http_server.h"

namespace troupe::tinker {

inline constexpr std::string_view api_path = "/api/v1/";
inline constexpr const char* protobuf_type = "application/x-protobuf";

/// A request whose body has been decoded, which is all the work that grows with its size. It can be made on any thread.
class Request : public HttpRequest {
 public:
  Request(HttpRequest head, const std::string& body);

  /// These throw any error from decoding the body; it is deferred because many routes ignore the body. `take_pass` is
  /// for `forward` and `forward_backward`, and `json` for the other routes.
  [[nodiscard]] const Field& json() const;
  [[nodiscard]] PassRequest take_pass();

  [[nodiscard]] Receipt receipt(Lane lane = Lane::training) const;

 private:
  void decode(const std::string& body);

  std::int64_t bytes_;
  std::size_t fingerprint_ = 0;
  std::optional<Field> json_;
  std::optional<PassRequest> pass_;
  std::exception_ptr problem_;
};

/// 0 if the request has none.
std::int64_t seq_id_of(const Field& body);

}  // namespace troupe::tinker
