#include "kernels/ops/gqa_attention.h"

#include <algorithm>

#include "base/parallel.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/online_softmax.h"
#include "kernels/cpu/quants.h"
#include "kernels/cpu/vector_math.h"

namespace dspark::cpu {
namespace {

/// Some of a request's rows, counted from its first, under one KV head.
struct QueryTile {
  int request = 0;
  int kv_head = 0;
  Range rows;
};

void attend(const GqaAttention& op, const QueryTile& tile) {
  const int dim = op.cache.head_dim;
  const int length = op.sequences.lengths[tile.request];
  const int32_t* pages = op.sequences.pages + op.sequences.page_starts[tile.request];
  const Range rows = op.rows.of(tile.request);
  const Range heads = op.heads.of_kv_head(tile.kv_head);
  const int count = tile.rows.size() * heads.size();
  const auto row_of = [&](int query) { return tile.rows.begin + query / heads.size(); };
  const auto place = [&](auto matrix, int query) {
    return matrix.row(rows.begin + row_of(query)) + (heads.begin + query % heads.size()) * dim;
  };

  const Floats queries(count, dim);
  for (int query = 0; query < count; ++query) widen(place(op.queries, query), dim, queries.row(query).data());
  OnlineSoftmax softmax(count, dim, op.scale);
  const int end = op.mask.visible(length, rows.size(), tile.rows.end - 1).end;
  for (int first_key = 0; first_key < end; first_key += kPageSize) {
    const Floats page(std::min(kPageSize, end - first_key), 2 * dim);
    for (int i = 0; i < page.view().rows; ++i) {
      decode(op.cache.row(tile.kv_head, pages[first_key / kPageSize] * kPageSize + i), op.cache.format, page.row(i));
    }
    softmax.absorb(queries.view(), page.view().columns({0, dim}), page.view().columns({dim, 2 * dim}),
                   [&](int query) { return op.mask.visible(length - first_key, rows.size(), row_of(query)); });
  }
  for (int query = 0; query < count; ++query) softmax.finish(query, place(op.out, query));
}

}  // namespace

void CpuDevice::run(const GqaAttention& op) {
  constexpr int kTileRows = 16;
  const int requests = op.sequences.count;
  int tiles = 0;
  for (int request = 0; request < requests; ++request) {
    tiles = std::max(tiles, ceil_div(op.rows.of(request).size(), kTileRows));
  }
  // KV heads come first, so that threads get equal shares of a causal prompt.
  parallel_for(threads_, op.cache.heads * requests * tiles, [&](int task) {
    const int request = task / tiles % requests;
    const Range rows =
        intersection({0, op.rows.of(request).size()}, Range{0, kTileRows}.moved(task % tiles * kTileRows));
    if (rows.size() > 0) attend(op, {request, task / tiles / requests, rows});
  });
}

}  // namespace dspark::cpu
