#include "pipelines/monitor/run_monitor.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "engines/network/secure_sockets.h"
#include "engines/support/files.h"
#include "engines/support/host_name.h"
#include "engines/support/open_folder.h"
#include "engines/support/secrets.h"
#include "engines/support/stopwatch.h"
#include "messages/codec.h"
#include "pipelines/monitor/activity.h"
#include "pipelines/monitor/monitor_files.h"
#include "pipelines/monitor/run_records.h"
#include "pipelines/monitor/run_state.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;

constexpr milliseconds pulse_interval{250};
constexpr milliseconds poll_interval{50};
constexpr double save_interval_seconds = 10.0;
constexpr std::int64_t max_question_bytes = 4096;
constexpr int max_unread_messages = 4;
constexpr int linger_ms = 200;

/// Sorts the workers in the order in which a sample passes through their roles.
void sort_workers(std::vector<WorkerStatus>& workers) {
  static constexpr std::array<std::string_view, 7> flow = {
      role::generator, role::teacher, role::reward, role::critic, role::policy, role::broadcaster, role::controller};
  std::ranges::stable_sort(workers, {}, [](const WorkerStatus& worker) {
    return std::pair(std::ranges::find(flow, worker.role) - flow.begin(), worker.rank);
  });
}

class Monitor final : public RunObserver {
 public:
  Monitor(const fs::path& folder, const Network& network, LiveRun& live, RunObserver& next)
      : folder_(folder),
        live_(live),
        next_(next),
        had_status_(fs::exists(folder / monitor_file::status)),
        records_(folder_records(folder)),
        sockets_(network),
        commands_(sockets_.listen(zmq::socket_type::rep, max_question_bytes, max_unread_messages)),
        feed_(sockets_.listen(zmq::socket_type::pub, max_question_bytes, max_unread_messages)),
        greeting_{.address = SecureSockets::endpoint_of(commands_), .feed = SecureSockets::endpoint_of(feed_)},
        address_(folder, {greeting_.address, host_name(), ::getpid(), network.keys.has_value()}) {
    // Long enough for the last status and the reply to `stop` to leave.
    commands_.set(zmq::sockopt::linger, linger_ms);
    feed_.set(zmq::sockopt::linger, linger_ms);
    publisher_ = std::jthread([this](const std::stop_token& stop) { keep_publishing(stop); });
    server_ = std::jthread([this](const std::stop_token& stop) { keep_serving(stop); });
  }

  ~Monitor() override {
    server_.request_stop();
    publisher_ = {};
    server_ = {};
    guarded([this] { publish_final_status(); });
  }

  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;

  void on_step(std::int64_t step, const Metrics& metrics, std::span<const TrainedSample> samples) override {
    {
      const std::scoped_lock lock(mutex_);
      step_ = step;
      activity_.add_step(metrics, step, samples);
    }
    next_.on_step(step, metrics, samples);
  }

  void on_rewind(std::int64_t step) override {
    {
      const std::scoped_lock lock(mutex_);
      step_ = step;
    }
    next_.on_rewind(step);
  }

  void on_evaluation(std::int64_t step, const Metrics& metrics) override { next_.on_evaluation(step, metrics); }
  void on_row(std::int64_t step, const Metrics& metrics) override { next_.on_row(step, metrics); }
  void on_warning(const std::string& text) override { next_.on_warning(text); }
  void on_eval_samples(std::int64_t step, const std::string& source, std::span<const TrainedSample> samples) override {
    next_.on_eval_samples(step, source, samples);
  }

 private:
  /// The run matters more than its monitor, whose errors only cause one warning.
  void guarded(const std::function<void()>& job) {
    try {
      job();
    } catch (const std::exception& error) {
      if (!warned_.exchange(true)) spdlog::warn("the run's monitor: {}", with_real_paths(error.what()));
    }
  }

  Pulse pulse() {
    RunStatus status = live_.status();
    sort_workers(status.workers);
    for (std::string* text : {&status.failure, &status.stall}) *text = mask_secrets(*text);
    for (WorkerStatus& worker : status.workers) worker.work.activity = mask_secrets(worker.work.activity);
    const std::scoped_lock lock(mutex_);
    if (step_ && !has_ended(status.state)) status.step = *step_;
    activity_.look(status, age_.seconds());
    return activity_.pulse(std::move(status));
  }

  Timeline timeline() {
    const std::scoped_lock lock(mutex_);
    return activity_.timeline();
  }

  void publish(const Pulse& latest) { feed_.send(zmq::buffer(encode_message(latest)), zmq::send_flags::dontwait); }

  void save(const Pulse& latest) {
    write_file(folder_ / monitor_file::timeline, timeline_json(timeline()));
    write_file(folder_ / monitor_file::status, status_json(latest));
  }

  void keep_publishing(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleep;
    std::optional<Stopwatch> since_saved;
    while (!sleep.wait_for(lock, stop, pulse_interval, [&] { return stop.stop_requested(); })) {
      guarded([&] {
        const Pulse latest = pulse();
        publish(latest);
        address_.touch();
        if (latest.status.step == 0 || (since_saved && since_saved->seconds() < save_interval_seconds)) return;
        since_saved.emplace();
        save(latest);
      });
    }
  }

  void publish_final_status() {
    Pulse last = pulse();
    RunStatus& status = last.status;
    // Such a run removes its folder, or leaves it as an earlier run had it.
    const bool left_no_trace = status.step == 0 && status.state != "failed" && status.state != "done";
    if (!has_ended(status.state)) {
      status.state = "failed";
      if (status.failure.empty()) status.failure = "it ended with an error, which troupe train has printed";
    }
    status.stall.clear();
    for (WorkerStatus& worker : status.workers) worker.state = "exited";
    publish(last);
    if (!left_no_trace) {
      save(last);
    } else if (!had_status_) {
      fs::remove(folder_ / monitor_file::commands);
    }
  }

  void keep_serving(const std::stop_token& stop) {
    commands_.set(zmq::sockopt::rcvtimeo, static_cast<int>(poll_interval.count()));
    while (!stop.stop_requested()) {
      guarded([this] {
        zmq::message_t request;
        if (!receive(request)) return;
        const Stopwatch working;
        reply_to(request.to_string_view());
        // However fast clients ask, they get at most a part of one core.
        std::this_thread::sleep_for(std::chrono::duration<double>(std::clamp(working.seconds(), 0.002, 0.2)));
      });
    }
  }

  /// Keeps only a request's last frame.
  bool receive(zmq::message_t& request) try {
    bool received = commands_.recv(request).has_value();
    while (received && request.more()) received = commands_.recv(request).has_value();
    return received;
  } catch (const zmq::error_t& error) {
    if (error.num() != EINTR) throw;
    return false;
  }

  void reply_to(std::string_view request) {
    std::string failure;
    std::string body;
    try {
      body = answer(decode_message<Question>(request));
    } catch (const std::exception& error) {
      failure = error.what();
    }
    commands_.send(zmq::buffer(failure), zmq::send_flags::sndmore);
    commands_.send(zmq::buffer(body), zmq::send_flags::none);
  }

  std::string answer(const Question& question) {
    switch (question.topic) {
      case Topic::greeting:
        break;
      case Topic::pulse:
        return encode_message(pulse());
      case Topic::command:
        return encode_message(obey(question.command));
      case Topic::timeline:
        return encode_message(timeline());
      case Topic::history:
        return encode_message(records_->history(question.metric));
      case Topic::samples:
        return encode_message(records_->samples(question.samples));
      case Topic::group:
        return encode_message(records_->group(question.samples.from, question.samples.filter.evaluation));
      case Topic::logs:
        return encode_message(records_->logs(question.logs));
    }
    return encode_message(greeting_);
  }

  CommandReply obey(const Command& command) {
    const std::int64_t step = pulse().status.step;
    const CommandReply reply = live_.steer(command);
    guarded([&] { record_command(folder_, step, command, reply); });
    return reply;
  }

  fs::path folder_;
  LiveRun& live_;
  RunObserver& next_;
  bool had_status_;
  Stopwatch age_;
  std::atomic<bool> warned_ = false;

  std::mutex mutex_;  ///< Guards the next two members. It is never held over a socket or a file.
  std::optional<std::int64_t> step_;
  Activity activity_;

  std::unique_ptr<RunRecords> records_;
  SecureSockets sockets_;
  zmq::socket_t commands_;
  zmq::socket_t feed_;
  Greeting greeting_;
  AddressFile address_;
  std::jthread publisher_;
  std::jthread server_;
};

}  // namespace

std::unique_ptr<RunObserver> monitor_run(const fs::path& folder, const Network& network, LiveRun& live,
                                         RunObserver& next) {
  return std::make_unique<Monitor>(folder, network, live, next);
}

}  // namespace troupe
