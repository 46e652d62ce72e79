#include "apps/tinker/request.h"

#include <utility>

#include "apps/tinker/json_forms.h"

namespace troupe::tinker {

namespace {

/// A small body may hold sparse tensors, which are large once they are dense.
std::int64_t wide_bytes(const Pass& pass) {
  std::size_t values = 0;
  for (const Datum& datum : pass.data) {
    for (const auto& [name, width] : datum.widths) values += datum.tensors.at(name).size();
  }
  return static_cast<std::int64_t>(values * sizeof(float));
}

}  // namespace

std::int64_t seq_id_of(const Field& body) {
  return body["seq_id"] ? body["seq_id"].whole(0, INT32_MAX) : 0;
}

Request::Request(HttpRequest head, const std::string& body) : HttpRequest(std::move(head)), bytes_(std::ssize(body)) {
  try {
    decode(body);
    if (const Pass* const pass = pass_ ? std::get_if<Pass>(&pass_->operation) : nullptr) bytes_ += wide_bytes(*pass);
  } catch (const std::exception&) {
    problem_ = std::current_exception();
  }
}

void Request::decode(const std::string& body) {
  const std::string name = path.starts_with(api_path) ? path.substr(api_path.size()) : "";
  const bool backward = name == "forward_backward";
  if (backward && header("content-type").starts_with(protobuf_type)) {
    fingerprint_ = pass_.emplace(pass_from_protobuf(body)).fingerprint;
    return;
  }
  const Field fields = Field::parse(body);
  // The SDK renumbers the sampling session when it repeats a save.
  fingerprint_ = fields.fingerprint("sampling_session_seq_id");
  if (!backward && name != "forward") {
    json_ = fields;
    return;
  }
  pass_ = {.model = fields["model_id"].text(), .seq_id = seq_id_of(fields)};
  try {
    pass_->operation = read_pass(fields[name + "_input"], backward);
  } catch (const InputError& error) {
    pass_->operation = RefusedOperation{.cause = error.what(), .backward = backward};
  }
}

const Field& Request::json() const {
  if (problem_) std::rethrow_exception(problem_);
  return json_.value();
}

PassRequest Request::take_pass() {
  if (problem_) std::rethrow_exception(problem_);
  return std::move(pass_.value());
}

Receipt Request::receipt(Lane lane) const {
  return {.fingerprint = fingerprint_ ^ std::hash<std::string>()(path), .lane = lane, .bytes = bytes_};
}

}  // namespace troupe::tinker
