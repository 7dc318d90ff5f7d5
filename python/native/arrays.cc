#include "python/native/arrays.h"

#include <climits>
#include <optional>

#include "base/error.h"
#include "kernels/caller_gpu.h"
#include "runtime/drafter/packed_taps.h"

namespace dspark::python {
namespace {

namespace nb = nanobind;

/// cudaStreamLegacy, for CUDA and for DLPack alike.
constexpr intptr_t kDefaultStream = 1;

}  // namespace

std::optional<FloatType> float_type(nb::dlpack::dtype type) {
  const auto is = [&](nb::dlpack::dtype_code code, uint8_t bits) {
    return type == nb::dlpack::dtype{static_cast<uint8_t>(code), bits, 1};
  };
  if (is(nb::dlpack::dtype_code::Bfloat, 16)) return FloatType::kBf16;
  if (is(nb::dlpack::dtype_code::Float, 16)) return FloatType::kF16;
  if (is(nb::dlpack::dtype_code::Float, 32)) return FloatType::kF32;
  return std::nullopt;
}

Array::Array(nb::handle given, const char* what) : what_(what) {
  // PyTorch does not export a tensor that requires a gradient, as a model's own weights do.
  const nb::object object = nb::hasattr(given, "detach") ? given.attr("detach")() : nb::borrow(given);
  if (!nb::hasattr(object, "__dlpack_device__")) {
    throw nb::type_error(fmt::format("{} must be an array with DLPack, such as NumPy's or PyTorch's", what).c_str());
  }
  const int device = nb::cast<int>(nb::int_(object.attr("__dlpack_device__")()[0]));
  if (device == nb::device::cuda::value || device == nb::device::cuda_managed::value) {
    array_ = nb::cast<decltype(array_)>(nb::module_::import_("dspark._dlpack").attr("export")(object, kDefaultStream));
  } else if (!nb::try_cast(object, array_) || on_gpu()) {
    object.attr("__dlpack__")();  // whose own error says more
    refuse("{} are neither on the host nor on an NVIDIA GPU", what);
  }
  const bool is_float = array_.dtype() == nb::dtype<double>() || float_type(array_.dtype());
  if (is_float && !on_gpu() && !is_usable()) {
    array_ = decltype(array_)(nb::cast<nb::ndarray<const float, nb::c_contig>>(object));
  }
  if (!is_usable()) refuse("{} must be bfloat16, float16 or float32, with rows that are contiguous", what);
}

bool Array::is_usable() const {
  int64_t dense = 1;
  for (size_t axis = array_.ndim(); axis-- > 0; dense *= size(axis)) {
    const bool fits = axis == 0 ? array_.stride(axis) >= dense : array_.stride(axis) == dense;
    if (array_.shape(axis) > INT_MAX || (!fits && size(axis) > 1 && array_.size() > 0)) return false;
  }
  return float_type(array_.dtype()).has_value();
}

void Array::check_axes(size_t count, const char* names) const {
  if (array_.ndim() != count) refuse("{} must be {}, but the array has {} axes", what_, names, array_.ndim());
}

Taps Array::taps() const {
  check_axes(3, "[rows, taps, hidden]");
  return {.data = array_.data(),
          .type = *float_type(array_.dtype()),
          .rows = size(0),
          .taps = size(1),
          .width = size(2),
          .row_stride = size(0) > 1 ? array_.stride(0) : 0,
          .on_device = on_gpu(),
          .stream = on_gpu() ? std::optional(reinterpret_cast<void*>(kDefaultStream)) : std::nullopt};
}

std::vector<Embeddings> Array::blocks() const {
  check_axes(3, "[requests, block_rows, hidden]");
  if (size(1) == 0) refuse("{} have no rows", what_);
  std::vector<Embeddings> blocks;
  for (int r = 0; r < size(0); ++r) {
    Embeddings& block = blocks.emplace_back(row_range(taps(), {r, r + 1}));
    block.rows = size(1);
    block.taps = 1;
    block.row_stride = 0;
  }
  return blocks;
}

BorrowedRows Array::borrowed(int first_token) const {
  check_axes(2, "[tokens, hidden]");
  return {.data = array_.data(),
          .rows = size(0),
          .width = size(1),
          .first_token = first_token,
          .on_gpu = on_gpu(),
          .type = *float_type(array_.dtype()),
          .row_stride = size(0) > 1 ? array_.stride(0) : 0};
}

void Array::wait() const {
  if (on_gpu()) wait_for_stream(reinterpret_cast<void*>(kDefaultStream), array_.data());
}

}  // namespace dspark::python
