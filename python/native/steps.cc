// A step's arrays are read and written where they lie, after the call has returned. So none is converted or waited for.

#include <fmt/ranges.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <climits>
#include <initializer_list>
#include <utility>

#include "base/error.h"
#include "python/native/shared_drafter.h"

namespace dspark::python {
namespace {

namespace nb = nanobind;
using Input = nb::ndarray<nb::ro>;
using Output = nb::ndarray<>;

/// Views the arrays of one call, and keeps them alive until its end.
class Views {
 public:
  explicit Views(const Drafter& drafter) : on_gpu_(drafter.gpu().has_value()) {}

  template <class View>
  View take(nb::handle given, const char* what) {
    View array;
    if (!nb::hasattr(given, "__dlpack__") || !nb::try_cast(dlpack_.attr("view")(given), array, /*convert=*/false)) {
      throw nb::type_error(
          fmt::format("{} must be an array with DLPack, and an output one that can be written", what).c_str());
    }
    if ((array.device_type() != nb::device::cpu::value) != on_gpu_) refuse("{} must be on the drafter's device", what);
    for (size_t axis = 0; axis < array.ndim(); ++axis) {
      if (array.shape(axis) > INT_MAX) refuse("{} has an axis of more than {} values", what, INT_MAX);
    }
    held_.emplace_back(array);
    return array;
  }

  /// Null for None. It is contiguous, with at least `rows` of this shape.
  template <class T, class View>
  T* dense(nb::handle given, const char* what, int64_t rows, std::initializer_list<int64_t> shape = {}) {
    return given.is_none() ? nullptr : values_of<T>(take<View>(given, what), what, rows, shape);
  }

  template <class Result, class View>
  Result integers(nb::handle given, const char* what, int64_t rows, std::initializer_list<int64_t> shape = {}) {
    if (given.is_none()) return {};
    const auto array = take<View>(given, what);
    if (array.dtype() == nb::dtype<int32_t>()) return values_of<int32_t>(array, what, rows, shape);
    return values_of<int64_t>(array, what, rows, shape);
  }

  Taps taps(nb::handle given) {
    const auto array = take<Input>(given, "taps");
    const std::optional<FloatType> type = float_type(array.dtype());
    const size_t last = array.ndim() - 1;
    const bool has_axes = array.ndim() == 2 || array.ndim() == 3;
    const auto size = [&](size_t axis) { return static_cast<int>(array.shape(axis)); };
    if (!type || !has_axes || array.stride(last) != 1 || (last == 2 && size(1) > 1 && array.stride(1) != size(2))) {
      refuse(
          "taps must be [rows, taps, hidden] or [rows, hidden] of bfloat16, float16 or float32, with contiguous rows");
    }
    return {array.data(), *type, size(0), last == 2 ? size(1) : 1, size(last), size(0) > 1 ? array.stride(0) : 0};
  }

  BlockTable block_table(nb::handle given, int batch) {
    const auto array = take<Input>(given, "block_tables");
    if (array.dtype() != nb::dtype<int32_t>() || array.ndim() != 2 || std::cmp_less(array.shape(0), batch) ||
        (array.shape(1) > 1 && array.stride(1) != 1)) {
      refuse("a block table must be int32 [{} or more, width], with contiguous rows", batch);
    }
    return {static_cast<const int32_t*>(array.data()), static_cast<int>(array.shape(1)),
            batch > 1 ? array.stride(0) : 0};
  }

  void* stream_of(nb::handle array) const {
    return on_gpu_ ? reinterpret_cast<void*>(nb::cast<uintptr_t>(dlpack_.attr("current_stream")(array))) : nullptr;
  }

 private:
  template <class T, class View>
  static T* values_of(const View& array, const char* what, int64_t rows, std::initializer_list<int64_t> shape) {
    bool fits = array.dtype() == nb::dtype<T>() && array.ndim() == 1 + shape.size() &&
                std::cmp_greater_equal(array.shape(0), rows);
    int64_t dense = 1;
    for (size_t axis = array.ndim(); fits && axis-- > 0; dense *= static_cast<int64_t>(array.shape(axis))) {
      fits = (axis == 0 || std::cmp_equal(array.shape(axis), shape.begin()[axis - 1])) &&
             (array.shape(axis) <= 1 || array.stride(axis) == dense);
    }
    if (!fits) {
      refuse("{} must be a contiguous array of {}, [{} or more{}{}]", what,
             std::is_floating_point_v<T>    ? "float32"
             : sizeof(T) == sizeof(int32_t) ? "int32"
                                            : "int32 or int64",
             rows, shape.size() > 0 ? ", " : "", fmt::join(shape, ", "));
    }
    return static_cast<T*>(const_cast<void*>(static_cast<const void*>(array.data())));
  }

  bool on_gpu_;
  nb::module_ dlpack_ = nb::module_::import_("dspark._dlpack");
  std::vector<Input> held_;
};

/// An array stands for a list of itself.
nb::list listed(nb::handle given) {
  if (given.is_none()) return {};
  return nb::list(nb::hasattr(given, "__dlpack__") ? nb::make_tuple(given) : nb::tuple(given));
}

void step(SharedDrafter& self, nb::handle taps, nb::handle row_starts, nb::handle positions, nb::handle rejected,
          nb::handle anchors, const SharedBatch& requests, nb::handle block_tables, nb::handle temperatures,
          nb::handle seeds, nb::handle tokens, nb::handle confidence, nb::handle logits, nb::handle status,
          nb::handle output_rows, std::optional<uintptr_t> stream) {
  const DrafterInfo& info = self.drafter->info();
  Views views(*self.drafter);
  const auto batch = static_cast<int>(nb::len(positions));
  const auto outputs = output_rows.is_none() || tokens.is_none() ? batch : static_cast<int>(nb::len(tokens));
  const auto input = [&](nb::handle given, const char* what) {
    return views.integers<Integers, Input>(given, what, batch);
  };
  std::vector<Taps> arrays;
  for (const nb::handle array : listed(taps)) arrays.push_back(views.taps(array));
  std::vector<BlockTable> tables;
  for (const nb::handle table : listed(block_tables)) tables.push_back(views.block_table(table, batch));
  const std::vector<const Request*> batched = requests_of(requests);

  const Step step{.batch = batch,
                  .taps = arrays,
                  .row_starts = views.integers<Integers, Input>(row_starts, "row_starts", batch + 1),
                  .rejected = input(rejected, "rejected"),
                  .positions = input(positions, "positions"),
                  .anchors = input(anchors, "anchors"),
                  .requests = batched,
                  .block_tables = tables,
                  .temperatures = views.dense<float, Input>(temperatures, "temperatures", batch),
                  .seeds = input(seeds, "seeds"),
                  .tokens = views.integers<MutableIntegers, Output>(tokens, "tokens", outputs, {info.tokens}),
                  .confidence = views.dense<float, Output>(confidence, "confidence", outputs, {info.tokens}),
                  .logits = views.dense<float, Output>(logits, "logits", outputs, {info.tokens, info.vocabulary}),
                  .status = reinterpret_cast<StepStatus*>(views.dense<int32_t, Output>(status, "status", outputs)),
                  .output_rows = input(output_rows, "output_rows"),
                  .output_capacity = outputs,
                  .stream = stream ? reinterpret_cast<void*>(*stream) : views.stream_of(positions)};
  self.with_lock([&] { self.drafter->step(step); });
}

nb::list cache_layers(SharedDrafter& self) {
  const nb::object named = nb::module_::import_("dspark._types").attr("CacheLayer");
  nb::list layers;
  for (const auto& [heads, row_bytes, window] : self.with_lock([&] { return self.drafter->cache_layers(); })) {
    layers.append(named(heads, row_bytes, window));
  }
  return layers;
}

void bind_cache(SharedDrafter& self, const nb::sequence& given, const std::optional<std::vector<int>>& tables) {
  const std::vector<CacheLayerSpec> specs = self.with_lock([&] { return self.drafter->cache_layers(); });
  if (nb::len(given) != specs.size() || (tables && tables->size() != specs.size())) {
    refuse("the drafter has {} layers, and needs an array and a table for each", specs.size());
  }
  Views views(*self.drafter);
  std::vector<Output> arrays;
  std::vector<CachePool::Layer> layers;
  for (size_t layer = 0; layer < specs.size(); ++layer) {
    const Output& array = arrays.emplace_back(views.take<Output>(given[layer], "the cache"));
    const bool fits = array.ndim() == 4 && std::cmp_equal(array.shape(1), specs[layer].heads) && array.stride(3) == 1 &&
                      std::cmp_greater_equal(array.shape(3) * array.itemsize(), specs[layer].row_bytes);
    if (!fits || !std::equal(array.shape_ptr(), array.shape_ptr() + 4, arrays[0].shape_ptr()) ||
        !std::equal(array.stride_ptr(), array.stride_ptr() + 4, arrays[0].stride_ptr()) ||
        array.dtype() != arrays[0].dtype()) {
      refuse(
          "layer {} of the cache must be [blocks, {}, block tokens, {} bytes or more], and laid out as the others are",
          layer, specs[layer].heads, specs[layer].row_bytes);
    }
    layers.push_back({array.data(), tables ? (*tables)[layer] : 0});
  }
  const Output& first = arrays.front();
  const auto stride = [&](size_t axis) {
    return first.shape(axis) > 1 ? first.stride(axis) * static_cast<int64_t>(first.itemsize()) : 0;
  };
  const CachePool pool{
      layers, static_cast<int>(first.shape(0)), static_cast<int>(first.shape(2)), stride(0), stride(1), stride(2)};
  self.with_lock([&] { self.drafter->bind_cache(pool); });
  self.pool = std::move(arrays);
}

}  // namespace

void define_steps(nb::class_<SharedDrafter>& drafter) {
  using nb::literals::operator""_a;
  const auto none = [](nb::arg argument) { return argument = nb::none(); };
  drafter.def("cache_layers", cache_layers)
      .def("bind_cache", bind_cache, "layers"_a, none("tables"_a))
      .def("step", step, "taps"_a, nb::kw_only(), "row_starts"_a, "positions"_a, none("rejected"_a), none("anchors"_a),
           "requests"_a = nb::tuple(), none("block_tables"_a), none("temperatures"_a), none("seeds"_a),
           none("tokens"_a), none("confidence"_a), none("logits"_a), none("status"_a), none("output_rows"_a),
           none("stream"_a));
}

}  // namespace dspark::python
