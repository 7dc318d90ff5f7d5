// dspark._native. Its types and documentation are in python/dspark/_native.pyi.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "base/error.h"
#include "base/version.h"
#include "collectives/launcher.h"
#include "dspark/connect.h"
#include "dspark/mpi.h"
#include "model/drafter/drafter_config.h"
#include "python/native/arrays.h"

namespace dspark::python {
namespace {

namespace nb = nanobind;
using Path = std::filesystem::path;

/// A drafter that any of Python's threads may call.
struct SharedDrafter {
  /// The GIL goes first, so a thread that holds the lock never waits for it.
  auto with_lock(const auto& call) {
    const nb::gil_scoped_release release;
    const std::scoped_lock lock(mutex);
    return call();
  }

  std::vector<Array> borrowed;
  std::unique_ptr<Drafter> drafter;
  std::mutex mutex;
};

struct SharedRequest {
  ~SharedRequest() { close(); }
  void close() {
    owner->with_lock([&] { request.close(); });
  }

  std::shared_ptr<SharedDrafter> owner;
  Request request;
};

/// Python runs its exit functions after it has destroyed the drafters.
void start_mpi() {
  int state = 0;
  MPI_Initialized(&state);
  if (state != 0) return;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &state);
  Py_AtExit([] {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized == 0) MPI_Finalize();
  });
}

/// Returns how many there are.
int join_launched_ranks() {
  int ranks = 1;
  if (under_mpi_launcher()) {
    start_mpi();
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  }
  check_world_size(ranks);
  return ranks;
}

void construct(SharedDrafter* self, const Path& path, const std::optional<Path>& target, nb::handle embedding,
               nb::handle lm_head, int first_token, bool tensor_parallel, const nb::kwargs& settings) {
  LoadOptions options{.target = target.value_or("")};
  for (const auto& [name, value] : settings) {
    if (!value.is_none()) options.settings[nb::str(name).c_str()] = nb::str(value).c_str();
  }
  std::vector<Array> borrowed;
  if (!embedding.is_none()) options.embedding = borrowed.emplace_back(embedding, "embedding").borrowed(first_token);
  if (!lm_head.is_none()) options.lm_head = borrowed.emplace_back(lm_head, "lm_head").borrowed(first_token);
  const bool sharded = tensor_parallel && join_launched_ranks() > 1;

  std::unique_ptr<Drafter> drafter;
  {
    const nb::gil_scoped_release release;
    for (const Array& array : borrowed) array.wait();
    drafter = sharded ? load(path, options, MPI_COMM_WORLD) : load(path, options);
  }
  new (self) SharedDrafter{std::move(borrowed), std::move(drafter)};
}

SharedDrafter* connect_to(const std::string& address, const std::optional<Path>& secret_file, double timeout_s,
                          std::optional<int> hidden, std::optional<int> vocabulary,
                          const std::optional<std::vector<int>>& tap_layers, const std::optional<std::string>& taps) {
  const std::optional<TapKind> kind = taps ? from_name<TapKind>(*taps) : std::nullopt;
  if (taps && !kind) refuse("tap_kind is '{:.80}', but must be prefix or attn_res", *taps);
  const nb::gil_scoped_release release;
  return new SharedDrafter{
      .drafter = connect(address, {secret_file.value_or(""), timeout_s, hidden, vocabulary, tap_layers, kind})};
}

SharedRequest* open_request(const std::shared_ptr<SharedDrafter>& self, float temperature, uint64_t seed, int tokens) {
  return new SharedRequest{self, self->with_lock([&] { return self->drafter->open({temperature, seed, tokens}); })};
}

void extend(SharedRequest& self, nb::handle taps) {
  const Array array(taps, "taps");
  self.owner->with_lock([&] {
    self.request.extend(array.taps());
    array.wait();
  });
}

// Shared, so that no other thread can destroy a request of the batch.
std::vector<Draft> propose(SharedDrafter& self, const std::vector<std::shared_ptr<SharedRequest>>& requests,
                           const std::vector<int32_t>& anchors, nb::handle embeddings) {
  std::vector<const Request*> batch;
  for (const auto& shared : requests) {
    if (!shared) throw nb::type_error("a request is None");
    batch.push_back(&shared->request);
  }
  std::optional<Array> array;
  if (!embeddings.is_none()) array.emplace(embeddings, "embeddings");
  const std::vector<Embeddings> blocks = array ? array->blocks() : std::vector<Embeddings>{};
  return self.with_lock([&] { return self.drafter->propose(batch, anchors, blocks); });
}

std::optional<nb::ndarray<nb::numpy, float, nb::ndim<2>>> probabilities(Draft& draft) {
  if (draft.probabilities.empty()) return std::nullopt;
  const size_t rows = draft.tokens.size();
  return {{draft.probabilities.data(), {rows, draft.probabilities.size() / rows}, nb::find(draft)}};
}

std::string device_of(const SharedDrafter& self) {
  const std::optional<int> gpu = self.drafter->gpu();
  return gpu ? fmt::format("cuda:{}", *gpu) : "cpu";
}

auto info(auto DrafterInfo::* member) {
  return [member](const SharedDrafter& self) { return self.drafter->info().*member; };
}

void define(nb::module_& module) {
  using nb::literals::operator""_a;
  const auto none = [](nb::arg argument) { return argument = nb::none(); };
  module.attr("__version__") = version();
  const nb::exception<InputError> input_error(module, "InputError", PyExc_ValueError);
  const nb::exception<RunError> run_error(module, "RunError", PyExc_RuntimeError);

  nb::class_<Draft>(module, "Draft")
      .def_ro("tokens", &Draft::tokens)
      .def_ro("confidence", &Draft::confidence)
      .def_prop_ro("probabilities", probabilities, nb::rv_policy::reference);

  nb::class_<SharedRequest>(module, "Request")
      .def("extend", extend, "taps"_a)
      .def("close", &SharedRequest::close)
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](SharedRequest& self, const nb::args& /*exception*/) { self.close(); });

  nb::class_<SharedDrafter>(module, "Drafter")
      .def("__init__", construct, "path"_a, nb::kw_only(), none("target"_a), none("embedding"_a), none("lm_head"_a),
           "first_token"_a = 0, "tensor_parallel"_a = false, "settings"_a)
      .def_prop_ro("device", device_of)
      .def_prop_ro("hidden", info(&DrafterInfo::hidden))
      .def_prop_ro("vocabulary", info(&DrafterInfo::vocabulary))
      .def_prop_ro("tap_layers", info(&DrafterInfo::tap_layers))
      .def_prop_ro("tap_width", info(&DrafterInfo::tap_width))
      .def_prop_ro("tap_kind", [](const SharedDrafter& self) { return name_of(self.drafter->info().tap_kind); })
      .def_prop_ro("tokens", info(&DrafterInfo::tokens))
      .def_prop_ro("block_rows", info(&DrafterInfo::block_rows))
      .def_prop_ro("mask_token", info(&DrafterInfo::mask_token))
      .def_prop_ro("max_batch", info(&DrafterInfo::max_batch))
      .def_prop_ro("max_positions", info(&DrafterInfo::max_positions))
      .def(
          "can_reserve",
          [](SharedDrafter& self, int tokens) {
            return self.with_lock([&] { return self.drafter->can_reserve(tokens); });
          },
          "tokens"_a)
      .def("open", open_request, "temperature"_a = 0.0F, "seed"_a = 0, nb::kw_only(), "reserve_tokens"_a = 0)
      .def("propose", propose, "requests"_a, "anchors"_a, nb::kw_only(), none("embeddings"_a));

  module.def("connect", connect_to, "address"_a, nb::kw_only(), none("secret_file"_a),
             "timeout_s"_a = ConnectOptions{}.timeout_s, none("hidden"_a), none("vocabulary"_a), none("tap_layers"_a),
             none("tap_kind"_a));
}

}  // namespace
}  // namespace dspark::python

NB_MODULE(_native, module) { dspark::python::define(module); }
