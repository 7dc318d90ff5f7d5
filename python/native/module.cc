// dspark._native. Its types and documentation are in python/dspark/_native.pyi.

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "base/error.h"
#include "base/version.h"
#include "collectives/launcher.h"
#include "dspark/connect.h"
#include "dspark/mpi.h"
#include "dspark/ranks.h"
#include "model/checkpoint/model_folder.h"
#include "model/drafter/drafter_config.h"
#include "python/native/shared_drafter.h"
#include "runtime/drafter/dense_probabilities.h"
#include "runtime/drafter/drafter_options.h"

namespace dspark::python {
namespace {

namespace nb = nanobind;
using Path = std::filesystem::path;

/// Its dense probabilities are made when they are first read.
struct LazyDraft : Draft {
  int vocabulary = 0;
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

/// The result borrows `all_gather`.
Ranks ranks_of(nb::handle ranks, nb::handle all_gather) {
  const auto gather = [all_gather](std::span<const std::byte> mine, std::span<std::byte> all) {
    const nb::gil_scoped_acquire acquire;
    try {
      const auto gathered = nb::cast<nb::bytes>(all_gather(nb::bytes(mine.data(), mine.size())));
      if (gathered.size() != all.size()) fail("it returned {} bytes, not {}", gathered.size(), all.size());
      std::memcpy(all.data(), gathered.data(), all.size());
    } catch (const nb::python_error& error) {
      fail("{}", error.what());
    }
  };
  return {nb::cast<int>(ranks.attr("rank")), nb::cast<int>(ranks.attr("size")), gather};
}

void construct(SharedDrafter* self, const Path& path, const std::optional<Path>& target, nb::handle embedding,
               nb::handle lm_head, int first_token, bool tensor_parallel, nb::handle ranks,
               const nb::kwargs& settings) {
  LoadOptions options{.target = target.value_or("")};
  for (const auto& [name, value] : settings) {
    if (!value.is_none()) options.settings[nb::str(name).c_str()] = nb::str(value).c_str();
  }
  std::vector<Array> borrowed;
  if (!embedding.is_none()) options.embedding = borrowed.emplace_back(embedding, "embedding").borrowed(first_token);
  if (!lm_head.is_none()) options.lm_head = borrowed.emplace_back(lm_head, "lm_head").borrowed(first_token);
  if (tensor_parallel && !ranks.is_none()) refuse("tensor_parallel is for MPI's ranks, so it cannot go with ranks");
  const bool uses_mpi = tensor_parallel && join_launched_ranks() > 1;
  nb::object all_gather = ranks.is_none() ? nb::none() : nb::object(ranks.attr("all_gather"));
  const std::optional<Ranks> own_ranks = ranks.is_none() ? std::nullopt : std::optional(ranks_of(ranks, all_gather));

  std::unique_ptr<Drafter> drafter;
  {
    const nb::gil_scoped_release release;
    for (const Array& array : borrowed) array.wait();
    drafter = own_ranks  ? load(path, options, *own_ranks)
              : uses_mpi ? load(path, options, MPI_COMM_WORLD)
                         : load(path, options);
  }
  new (self) SharedDrafter{
      .borrowed = std::move(borrowed), .all_gather = std::move(all_gather), .drafter = std::move(drafter)};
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

SharedRequest* open_request(const std::shared_ptr<SharedDrafter>& self, float temperature, uint64_t seed, int tokens,
                            std::vector<PageKey> keys, int first_position, uint64_t tenant, int share_up_to) {
  const RequestOptions options{temperature, seed, tokens, std::move(keys), first_position, tenant, share_up_to};
  return new SharedRequest{self, self->with_lock([&] { return self->drafter->open(options); })};
}

void extend(SharedRequest& self, nb::handle taps) {
  const Array array(taps, "taps");
  self.owner->with_lock([&] {
    self.request.extend(array.taps());
    array.wait();
  });
}

std::vector<LazyDraft> propose(SharedDrafter& self, const SharedBatch& requests, const std::vector<int32_t>& anchors,
                               nb::handle embeddings) {
  const std::vector<const Request*> batch = requests_of(requests);
  std::optional<Array> array;
  if (!embeddings.is_none()) array.emplace(embeddings, "embeddings");
  const std::vector<Embeddings> blocks = array ? array->blocks() : std::vector<Embeddings>{};
  std::vector<LazyDraft> drafts;
  for (Draft& draft :
       self.with_lock([&] { return self.drafter->propose(batch, anchors, blocks, Probabilities::kSparse); })) {
    drafts.push_back({std::move(draft), self.drafter->info().vocabulary});
  }
  return drafts;
}

std::optional<nb::ndarray<nb::numpy, float, nb::ndim<2>>> probabilities(LazyDraft& draft) {
  if (draft.distributions.empty()) return std::nullopt;
  if (draft.probabilities.empty()) add_probabilities(draft, draft.vocabulary);
  const size_t rows = draft.tokens.size();
  return {{draft.probabilities.data(), {rows, draft.probabilities.size() / rows}, nb::find(draft)}};
}

nb::list distributions(const LazyDraft& draft) {
  nb::list all;
  for (const std::vector<TokenProbability>& entries : draft.distributions) {
    nb::dict chances;
    for (const auto [token, probability] : entries) chances[nb::int_(token)] = probability;
    all.append(chances);
  }
  return all;
}

nb::tuple read_tap_config(const Path& path) {
  const DrafterOptions options{.path = find_model(path)};
  const DrafterConfig config = read_drafter_config(options.path);
  return nb::make_tuple(name_of(options.tap_kind(config)), config.tap_layers, config.tap_width, config.vocabulary);
}

/// A method of a request, under its drafter's lock.
template <class... Args>
auto locked(const auto& method) {
  return [method](SharedRequest& self, Args... args) {
    return self.owner->with_lock([&] { return (self.request.*method)(args...); });
  };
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
  const nb::exception<CacheFull> cache_full(module, "CacheFull", input_error);
  const nb::exception<RunError> run_error(module, "RunError", PyExc_RuntimeError);

  nb::class_<LazyDraft>(module, "Draft")
      .def_ro("tokens", &Draft::tokens)
      .def_ro("confidence", &Draft::confidence)
      .def_prop_ro("distributions", distributions)
      .def_prop_ro("probabilities", probabilities, nb::rv_policy::reference);

  nb::class_<SharedRequest>(module, "Request")
      .def("extend", extend, "taps"_a)
      .def_prop_ro("length", locked<>(&Request::length))
      .def("reserve", locked<int>(&Request::reserve), "tokens"_a)
      .def("confirm", locked<int>(&Request::confirm), "length"_a)
      .def("add_page_keys", locked<const std::vector<PageKey>&>(&Request::add_page_keys), "keys"_a)
      .def("close", &SharedRequest::close)
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](SharedRequest& self, const nb::args& /*exception*/) { self.close(); });

  nb::class_<SharedDrafter> drafter(module, "Drafter");
  define_steps(drafter);
  drafter
      .def("__init__", construct, "path"_a, nb::kw_only(), none("target"_a), none("embedding"_a), none("lm_head"_a),
           "first_token"_a = 0, "tensor_parallel"_a = false, none("ranks"_a), "settings"_a)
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
      .def_prop_ro("has_confidence", info(&DrafterInfo::has_confidence))
      .def_prop_ro("max_positions", info(&DrafterInfo::max_positions))
      .def(
          "can_reserve",
          [](SharedDrafter& self, int tokens) {
            return self.with_lock([&] { return self.drafter->can_reserve(tokens); });
          },
          "tokens"_a)
      .def("open", open_request, "temperature"_a = 0.0F, "seed"_a = 0, nb::kw_only(), "reserve_tokens"_a = 0,
           "page_keys"_a = nb::tuple(), "first_position"_a = 0, "tenant"_a = 0,
           "share_up_to"_a = RequestOptions{}.share_up_to)
      .def(
          "reload", [](SharedDrafter& self, const Path& path) { self.with_lock([&] { self.drafter->reload(path); }); },
          "path"_a)
      .def("propose", propose, "requests"_a, "anchors"_a, nb::kw_only(), none("embeddings"_a));

  module.attr("PAGE_TOKENS") = kPageTokens;
  module.def(
      "page_keys", [](const std::vector<int32_t>& tokens, uint64_t salt) { return page_keys(tokens, salt); },
      "tokens"_a, "salt"_a = 0);
  module.def("read_tap_config", read_tap_config, "path"_a);
  module.def("connect", connect_to, "address"_a, nb::kw_only(), none("secret_file"_a),
             "timeout_s"_a = ConnectOptions{}.timeout_s, none("hidden"_a), none("vocabulary"_a), none("tap_layers"_a),
             none("tap_kind"_a));
}

}  // namespace
}  // namespace dspark::python

NB_MODULE(_native, module) { dspark::python::define(module); }
