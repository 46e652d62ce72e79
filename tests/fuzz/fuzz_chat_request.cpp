#include "engines/chat/api_request.h"
#include "tests/fuzz/fuzzer.h"

/// The first byte chooses the route.
void troupe::fuzz(std::string_view input) {
  if (input.empty()) return;
  const HttpRequest head{.method = "POST", .path = input[0] % 2 == 0 ? "/v1/chat/completions" : "/v1/completions"};
  const ApiRequest request = ApiRequest::read(head, std::string(input.substr(1)));
  expect(request.choices >= 1 && request.max_tokens.value_or(1) >= 1, "a request asks for something");
  expect(nlohmann::ordered_json::accept(request.messages.dump()), "its messages are JSON");
}
