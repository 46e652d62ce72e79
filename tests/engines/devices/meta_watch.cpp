#include "tests/engines/devices/meta_watch.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>

namespace troupe::testing {
namespace {

using c10::DispatchKey;
using Values = std::vector<c10::IValue>;
using Change = std::function<at::Tensor(const at::Tensor&)>;

MetaWatch* current = nullptr;

c10::IValue with_tensors(const c10::IValue& value, const Change& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value.toTensor();
  if (!value.isList()) return value;
  const c10::impl::GenericList list = value.toList().copy();
  for (std::size_t index = 0; index < list.size(); ++index) list.set(index, with_tensors(list.get(index), change));
  return list;
}

void change_last(std::size_t count, Values& stack, const Change& change) {
  for (std::size_t index = stack.size() - count; index < stack.size(); ++index) {
    stack[index] = with_tensors(stack[index], change);
  }
}

bool any_of_last(std::size_t count, Values stack, const std::function<bool(const at::Tensor&)>& test) {
  bool found = false;
  change_last(count, stack, [&](const at::Tensor& tensor) {
    found = found || test(tensor);
    return tensor;
  });
  return found;
}

at::Tensor on_host(const at::Tensor& tensor) {
  return tensor.is_meta() ? at::zeros_like(tensor, tensor.options().device(at::kCPU)) : tensor;
}

void borrow_cpu_kernel(const c10::OperatorHandle& op, Values* stack) {
  if (current != nullptr) current->borrowed.insert(op.schema().name());
  std::map<const c10::TensorImpl*, at::Tensor> originals;
  change_last(op.schema().arguments().size(), *stack, [&](const at::Tensor& tensor) {
    at::Tensor host = on_host(tensor);
    // Otherwise a loss would find every token masked.
    if (tensor.is_meta() && op.schema().name() == "aten::nonzero") host.fill_(1);
    originals[host.unsafeGetTensorImpl()] = tensor;
    return host;
  });
  const Values kept_alive = *stack;
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
  change_last(op.schema().returns().size(), *stack, [&](const at::Tensor& result) {
    const auto original = originals.find(result.unsafeGetTensorImpl());
    if (original == originals.end()) return at::empty_like(result, result.options().device(at::kMeta));
    if (original->second.sizes() != result.sizes()) original->second.resize_(result.sizes());
    return original->second;
  });
}

void watch_call(const c10::OperatorHandle& op, Values* stack) {
  const c10::impl::ExcludeDispatchKeyGuard unwatched(DispatchKey::TESTING_ONLY_GenericMode);
  const c10::FunctionSchema& schema = op.schema();
  const std::size_t count = schema.arguments().size();
  // set_data asks this, and may move a tensor between the host and a GPU, but not the meta device.
  if (schema.name() == "aten::_has_compatible_shallow_copy_type") {
    stack->resize(stack->size() - count);
    stack->emplace_back(true);
    return;
  }
  const auto is_meta = [](const at::Tensor& tensor) { return tensor.is_meta(); };
  // A GPU's operators take a number from the host as it is.
  const bool from_host = any_of_last(count, *stack, [](const at::Tensor& t) { return t.is_cpu() && t.dim() > 0; });
  const bool from_device = any_of_last(count, *stack, is_meta);
  const std::optional<int> non_blocking = schema.argumentIndexWithName("non_blocking");
  const bool blocks = non_blocking && !(*stack)[stack->size() - count + *non_blocking].toBool();
  if (from_host && from_device && !non_blocking) current->misplaced.insert(schema.name());

  // Its general form reads the offsets on the host, which a GPU that has a kernel for it does not.
  if (from_device && schema.name() == "aten::_grouped_mm") return borrow_cpu_kernel(op, stack);

  const Values arguments = *stack;
  try {
    op.callBoxed(stack);
    if (from_host && blocks && any_of_last(schema.returns().size(), *stack, is_meta)) {
      current->waits.push_back("blocking " + schema.name());
    }
    const auto is_fresh = [&](const at::Tensor& result) {
      return result.is_meta() &&
             !any_of_last(count, arguments, [&](const at::Tensor& t) { return t.is_alias_of(result); });
    };
    const bool computes = schema.is_mutable() ? from_device : any_of_last(schema.returns().size(), *stack, is_fresh);
    if (computes && !schema.name().starts_with("aten::empty"))
      current->events.push_back(from_host ? "upload" : schema.name());
  } catch (const c10::Error&) {
    if (!from_device || (!non_blocking && schema.name() != "aten::item")) throw;
    current->waits.push_back(schema.name());
    current->events.emplace_back("wait");
    *stack = arguments;
    change_last(count, *stack, on_host);
    op.callBoxed(stack);
  }
}

struct Registrations {
  torch::Library watch{torch::Library::IMPL, "_", DispatchKey::TESTING_ONLY_GenericMode, __FILE__, __LINE__};
  torch::Library meta{torch::Library::IMPL, "aten", DispatchKey::Meta, __FILE__, __LINE__};

  Registrations() {
    watch.fallback(torch::CppFunction::makeFromBoxedFunction<&watch_call>());
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
      if (!op || !name.name.starts_with("aten::") || name.name == "aten::_local_scalar_dense") continue;
      const auto has = [&](DispatchKey key) { return op->hasKernelForDispatchKey(key); };
      const std::array serve_meta{DispatchKey::Meta, DispatchKey::CompositeImplicitAutograd,
                                  DispatchKey::CompositeExplicitAutograd,
                                  DispatchKey::CompositeExplicitAutogradNonFunctional};
      if (has(DispatchKey::CPU) && std::ranges::none_of(serve_meta, has)) {
        meta.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&borrow_cpu_kernel>());
      }
    }
  }
};

}  // namespace

MetaWatch::MetaWatch() {
  static const Registrations registrations;
  current = this;
}

MetaWatch::~MetaWatch() {
  current = nullptr;
}

}  // namespace troupe::testing
