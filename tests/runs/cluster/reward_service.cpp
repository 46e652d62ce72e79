#include "tests/runs/cluster/reward_service.h"

#include <httplib.h>
#include <nlohmann/json.hpp>

#include <thread>

namespace troupe::testing {

struct RewardService::Server {
  httplib::Server http;
  std::jthread thread;
};

RewardService::RewardService(const std::string& address) : server_(std::make_unique<Server>()) {
  httplib::Server& http = server_->http;
  // A frozen worker would otherwise hold one of the server's threads.
  http.set_keep_alive_max_count(1);
  http.Post("/", [this](const httplib::Request& request, httplib::Response& response) {
    if (const int status = outage_status; status != 0) {
      response.status = status;
      return;
    }
    const nlohmann::json group = nlohmann::json::parse(request.body);
    nlohmann::json scores = nlohmann::json::array();
    for (const nlohmann::json& text : group.at("responses")) scores.push_back(text.get<std::string>().size());
    response.set_content(nlohmann::json{{"scores", scores}}.dump(), "application/json");
  });
  url_ = "http://" + address + ":" + std::to_string(http.bind_to_any_port(address)) + "/";
  server_->thread = std::jthread([&http] { http.listen_after_bind(); });
  http.wait_until_ready();
}

RewardService::~RewardService() {
  server_->http.stop();
}

}  // namespace troupe::testing
