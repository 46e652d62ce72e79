#include <fmt/format.h>

#include "apps/cli/commands.h"
#include "apps/cli/subcommands.h"
#include "apps/console/terminal.h"
#include "engines/devices/devices.h"
#include "engines/distributed/collective_checks.h"
#include "engines/ops/checks/checks.h"
#include "engines/ops/cpu/instruction_set.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

std::string describe_check(const CheckResult& result) {
  if (!result.failure.empty()) return "FAILED: " + result.failure;
  std::string text = "ok";
  if (result.seconds > 0) text += fmt::format("  {:9.3f} ms", 1e3 * result.seconds);
  const double work = result.flops > 0 ? result.flops : result.bytes;
  if (work > 0) text += fmt::format("  {:9.1f} {}", work / result.seconds / 1e9, result.flops > 0 ? "GFLOP/s" : "GB/s");
  return text;
}

class Doctor {
 public:
  explicit Doctor(CheckDepth depth) : depth_(depth) {}

  void examine_cpu() {
    for (const std::string& kernels : supported_kernels()) {
      if (kernels == "plain") continue;  // It is the reference itself.
      select_kernels(kernels);
      report(fmt::format("CPU, {} kernels, fp32", kernels), [this] { return check_operations({}, depth_); });
    }
    report("Gloo, 2 ranks on the CPU", [] { return check_collectives({{}, {}}); });
  }

  void examine_gpus() {
    std::vector<Placement> gpus;
    try {
      // With no usable GPU, this throws if the host has a broken one.
      if (choose_placement(std::nullopt, std::nullopt).device != DeviceKind::cuda) print_result("no GPU is in use\n");
      while (std::ssize(gpus) < gpu_count())
        gpus.push_back(choose_placement(DeviceKind::cuda, std::nullopt, std::ssize(gpus)));
    } catch (const InputError& error) {
      print_result(fmt::format("FAILED: {}\n", error.what()));
      ++failures_;
    }
    for (const Placement gpu : gpus) {
      for (const ComputeType type : {ComputeType::bf16, ComputeType::fp32}) {
        if (type == ComputeType::bf16 && gpu.dtype != type) continue;
        report(
            fmt::format("GPU {}, {}, {}", gpu.index, gpu_name(gpu.index), type == ComputeType::bf16 ? "bf16" : "fp32"),
            [&] { return check_operations({.device = gpu.device, .dtype = type, .index = gpu.index}, depth_); });
      }
    }
    if (!gpus.empty())
      report(fmt::format("NCCL, a rank on each GPU ({})", gpus.size()), [&] { return check_collectives(gpus); });
  }

  [[nodiscard]] int failures() const { return failures_; }

 private:
  template <class Checks>
  void report(const std::string& title, const Checks& checks) {
    print_result(title + "\n");
    for (const CheckResult& result : checks()) {
      print_result(fmt::format("  {:<20}{}\n", result.operation, describe_check(result)));
      if (!result.failure.empty()) ++failures_;
    }
  }

  CheckDepth depth_;
  int failures_ = 0;
};

int run_doctor(const Arguments& arguments) {
  Doctor doctor(arguments.contains("--quick") ? CheckDepth::quick : CheckDepth::timed);
  doctor.examine_cpu();
  doctor.examine_gpus();
  print_result(doctor.failures() == 0 ? "no faults found\n" : fmt::format("faults found: {}\n", doctor.failures()));
  return doctor.failures() == 0 ? exit_status::done : exit_status::failed;
}

}  // namespace

Subcommand doctor_subcommand() {
  return {.name = "doctor",
          .help = "Try each device, kernel and collective against its reference, and print their rates",
          .parameters = {{.name = "--quick", .help = "Only small shapes, and no kernel's rate", .is_flag = true}},
          .run = run_doctor};
}

}  // namespace troupe
