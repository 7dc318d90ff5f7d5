#pragma once

#include <cstddef>
#include <type_traits>

#include "kernels/matrix.h"

namespace dspark {

struct Add;
struct AddNorm;
struct AdmitDrafts;
struct BestTokens;
struct CombineExperts;
struct CommitPass;
struct DeltaAttention;
struct DispatchRows;
struct DrawDrafts;
struct Embed;
struct EmitDrafts;
struct FoldRecords;
struct GatedLinear;
struct GatherTaps;
struct GqaAttention;
struct Linear;
struct MarkovChain;
struct MixResiduals;
struct MlaAttention;
struct MlaQueries;
struct MlaValues;
struct NormRopeAndCache;
struct Overlap;
struct PlanPass;
struct PlanRound;
struct Quantise;
struct Rescore;
struct RopeAndCache;
struct Route;
struct SigmoidGate;
struct Softmax;
struct VerifyGreedy;
struct VerifySampled;
struct WeighLogits;

/// What a model is made of. Each operation is a plain value, defined in ops/, with one form in cpu/ and one in cuda/.
/// They take effect in the order of the calls, possibly after the calls return.
///
/// Some are written once, for a *team*: a thread block, or one CPU thread. All its members follow the same path, and
/// share out `for_each`, `sum`, `max` and `compact` over indices, and `for_each_of` over a long array. One of them
/// `leads`. `add` and `raise` are atomic among teams.
class Operations {
 public:
  Operations() = default;
  Operations(const Operations&) = delete;
  Operations& operator=(const Operations&) = delete;
  virtual ~Operations() = default;

  virtual void run(const Linear& op) = 0;
  virtual void run(const GatedLinear& op) = 0;
  virtual void run(const Quantise& op) = 0;
  virtual void run(const AddNorm& op) = 0;
  virtual void run(const Embed& op) = 0;
  virtual void run(const RopeAndCache& op) = 0;
  virtual void run(const MlaAttention& op) = 0;
  virtual void run(const MlaQueries& op) = 0;
  virtual void run(const MlaValues& op) = 0;
  virtual void run(const NormRopeAndCache& op) = 0;
  virtual void run(const GqaAttention& op) = 0;
  virtual void run(const GatherTaps& op) = 0;
  virtual void run(const PlanRound& op) = 0;
  virtual void run(const AdmitDrafts& op) = 0;
  virtual void run(const PlanPass& op) = 0;
  virtual void run(const CommitPass& op) = 0;
  virtual void run(const WeighLogits& op) = 0;
  virtual void run(const DrawDrafts& op) = 0;
  virtual void run(const MarkovChain& op) = 0;
  virtual void run(const Rescore& op) = 0;
  virtual void run(const EmitDrafts& op) = 0;
  virtual void run(const DeltaAttention& op) = 0;
  virtual void run(const FoldRecords& op) = 0;
  virtual void run(const Route& op) = 0;
  virtual void run(const DispatchRows& op) = 0;
  virtual void run(const CombineExperts& op) = 0;
  virtual void run(const MixResiduals& op) = 0;
  virtual void run(const Overlap& op) = 0;
  virtual void run(const Add& op) = 0;
  virtual void run(const SigmoidGate& op) = 0;
  virtual void run(const BestTokens& op) = 0;
  virtual void run(const VerifyGreedy& op) = 0;
  virtual void run(const Softmax& op) = 0;
  virtual void run(const VerifySampled& op) = 0;

  /// Between any two memories, in the order of the operations.
  template <class T>
  void copy(Matrix<T> to, std::type_identity_t<Matrix<const T>> from) {
    copy_rows(to.data, to.stride * sizeof(T), from.data, from.stride * sizeof(T), from.cols * sizeof(T), from.rows);
  }

 private:
  virtual void copy_rows(void* to, size_t to_stride, const void* from, size_t from_stride, size_t bytes, int rows) = 0;
};

}  // namespace dspark
