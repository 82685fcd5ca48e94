// Loads TorchScript models and times their calls. caller.py sends the requests and describes them.

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/codegen/fuser/interface.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>
#include <torch/cuda.h>

#include <chrono>
#include <cstdio>
#include <map>
#include <sstream>

using c10::IValue;
using Clock = std::chrono::steady_clock;
using Request = c10::impl::GenericDict;

static std::map<int64_t, torch::jit::Module> models;

// A pickle does not say what a container holds, nor that a whole number stands for a float.
static IValue as_type(const IValue& value, c10::TypePtr type) {
  if (auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  if (value.isInt() && type->cast<c10::FloatType>()) return double(value.toInt());
  auto inner = type->containedTypes();
  if (value.isGenericDict() && type->cast<c10::DictType>()) {
    c10::impl::GenericDict dict(inner[0], inner[1]);
    for (const auto& item : value.toGenericDict()) dict.insert(item.key(), as_type(item.value(), inner[1]));
    return dict;
  }
  if (!value.isList() && !value.isTuple()) return value;
  auto items = value.isList() ? value.toListRef().vec() : value.toTupleRef().elements().vec();
  if (type->cast<c10::ListType>()) {
    c10::impl::GenericList list(inner[0]);
    for (const auto& item : items) list.push_back(as_type(item, inner[0]));
    return list;
  }
  auto tuple = type->cast<c10::TupleType>();
  if (!tuple || items.size() != inner.size()) return value;
  for (size_t at = 0; at < items.size(); at++) items[at] = as_type(items[at], inner[at]);
  return c10::ivalue::Tuple::createNamed(items, tuple);
}

static IValue load(const Request& request) {
  for (const auto& key : request.at("dropped").toListRef()) models.erase(key.toInt());
  auto bytes = request.at("archive").toTensor();
  std::istringstream archive(std::string(static_cast<char*>(bytes.data_ptr()), bytes.numel()));
  models[request.at("model").toInt()] = torch::jit::load(archive);
  return IValue();
}

static void set_attribute(torch::jit::Module owner, std::string path, const IValue& value) {
  for (size_t dot; (dot = path.find('.')) != std::string::npos; path.erase(0, dot + 1))
    owner = owner.attr(path.substr(0, dot)).toModule();
  owner.setattr(path, as_type(value, owner.type()->getAttribute(path)));
}

static void set_switches(const Request& request) {
  auto is_on = [&](const char* name) { return request.at(name).toBool(); };
  torch::jit::setGraphExecutorOptimize(is_on("optimize"));
  torch::jit::getExecutorMode() = is_on("profiling_executor");
  torch::jit::getProfilingMode() = is_on("profiling_mode");
  torch::jit::setTensorExprFuserEnabled(is_on("fuser"));
  torch::jit::overrideCanFuseOnCPU(is_on("fuses_on_cpu"));
  torch::jit::overrideCanFuseOnGPU(is_on("fuses_on_gpu"));
  at::globalContext().setBenchmarkCuDNN(is_on("cudnn_benchmark"));
  at::globalContext().setDeterministicCuDNN(is_on("cudnn_deterministic"));
  at::globalContext().setUserEnabledCuDNN(is_on("cudnn_enabled"));
  at::globalContext().setAllowTF32CuDNN(is_on("cudnn_allow_tf32"));
  if (at::get_num_threads() != request.at("threads").toInt())
    at::set_num_threads(request.at("threads").toInt());
}

static IValue call(const Request& request) {
  auto& model = models.at(request.at("model").toInt());
  for (const auto& change : request.at("changes").toGenericDict())
    set_attribute(model, change.key().toStringRef(), change.value());
  auto method = model.get_method(request.at("method").toStringRef());
  const auto& declared = method.function().getSchema().arguments();  // the first is `self`
  std::vector<IValue> args = request.at("args").toListRef().vec();
  torch::jit::Kwargs kwargs;
  auto given = request.at("kwargs").toGenericDict();
  for (size_t at = 1; at < declared.size(); at++) {
    const auto& name = declared[at].name();
    if (at <= args.size()) args[at - 1] = as_type(args[at - 1], declared[at].type());
    else if (given.contains(name)) kwargs[name] = as_type(given.at(name), declared[at].type());
  }
  set_switches(request);
  const std::string grad = request.at("grad").toStringRef();
  c10::InferenceMode inference(grad == "inference_mode");
  at::AutoGradMode autograd(grad == "enabled");
  const bool uses_cuda = request.at("uses_cuda").toBool();
  std::vector<int64_t> nanoseconds;
  IValue result;
  const size_t most = request.at("most_calls").toInt();
  const auto until = Clock::now() + std::chrono::milliseconds(100);
  if (uses_cuda) torch::cuda::synchronize();
  do {
    result = IValue();
    auto started = Clock::now();
    result = method(args, kwargs);
    if (uses_cuda) torch::cuda::synchronize();
    nanoseconds.push_back(std::chrono::nanoseconds(Clock::now() - started).count());
  } while (nanoseconds.size() < most && Clock::now() < until);
  return c10::ivalue::Tuple::create(nanoseconds, request.at("sends_result").toBool() ? result : IValue());
}

int main(int, char** argv) {
  FILE *requests = fdopen(atoi(argv[1]), "rb"), *replies = fdopen(atoi(argv[2]), "wb");
  for (uint64_t size; fread(&size, sizeof size, 1, requests);) {
    std::vector<char> message(size);
    if (fread(message.data(), 1, size, requests) != size) break;
    try {
      auto request = torch::jit::pickle_load(message).toGenericDict();
      message = torch::jit::pickle_save(request.contains("archive") ? load(request) : call(request));
    } catch (const c10::Error& error) {
      message = torch::jit::pickle_save(std::string(error.what_without_backtrace()));
    } catch (const std::exception& error) {
      message = torch::jit::pickle_save(std::string(error.what()));
    }
    size = message.size();
    fwrite(&size, sizeof size, 1, replies);
    fwrite(message.data(), 1, size, replies);
    fflush(replies);
  }
}
