#include "tests/cuda/host/host_graph.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <vector>

namespace troupe::testing {
namespace {

using Nodes = std::vector<std::function<void()>>;

constexpr c10::DispatchKey capturing = c10::DispatchKey::TESTING_ONLY_GenericWrapper;
thread_local Nodes* captured = nullptr;

void capture_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard not_again(capturing);
  const c10::FunctionSchema& schema = op.schema();
  if (schema.name() == "aten::item") throw std::logic_error("a graph cannot read a value");
  const torch::jit::Stack arguments(stack->end() - std::ssize(schema.arguments()), stack->end());
  if (schema.is_mutable()) {
    torch::jit::drop(*stack, arguments.size());
    for (std::size_t index = 0; index < arguments.size() && !schema.returns().empty(); ++index) {
      const c10::AliasInfo* const alias = schema.arguments()[index].alias_info();
      if (alias != nullptr && alias->isWrite()) stack->push_back(arguments[index]);
    }
  } else {
    op.callBoxed(stack);
  }
  const torch::jit::Stack results(stack->end() - std::ssize(schema.returns()), stack->end());
  captured->emplace_back([op, arguments, results] {
    torch::jit::Stack again = arguments;
    op.callBoxed(again);
    for (std::size_t index = 0; index < results.size(); ++index) {
      if (!results[index].isTensor() || results[index].toTensor().is_alias_of(again[index].toTensor())) continue;
      results[index].toTensor().copy_(again[index].toTensor());
    }
  });
}

}  // namespace

std::function<void()> capture_on_host(const std::function<void()>& work) {
  static const torch::Library registration = [] {
    torch::Library library(torch::Library::IMPL, "_", capturing, __FILE__, __LINE__);
    library.fallback(torch::CppFunction::makeFromBoxedFunction<&capture_call>());
    return library;
  }();
  const auto nodes = std::make_shared<Nodes>();
  captured = nodes.get();
  const c10::impl::IncludeDispatchKeyGuard recording(capturing);
  work();
  return [nodes] {
    for (const std::function<void()>& node : *nodes) node();
  };
}

void run_or_capture(std::function<void()> kernel) {
  if (c10::impl::tls_is_dispatch_key_included(capturing)) {
    captured->push_back(std::move(kernel));
  } else {
    kernel();
  }
}

}  // namespace troupe::testing
