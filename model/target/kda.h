#pragma once

#include "model/target/target_pass.h"

namespace dspark {

struct KdaActivations {
  static KdaActivations allocate(Arena& arena, const KdaShape& shape, int rows);
  KdaActivations first_rows(int rows) const;

  Matrix<Bf16> qkv;
  Matrix<Bf16> gates;
  Matrix<Bf16> forget;  // only if it has a low rank
  Matrix<Bf16> gate;    // likewise
  Matrix<Bf16> values;  // after KdaShape::lead zeros
};

/// Kimi Delta Attention, for this rank's heads.
class Kda {
 public:
  Kda(const TargetParts& parts, int layer);

  /// `out` is this rank's term of the output. With overlapped gates, it writes `in`'s FP8 form itself.
  void forward(const TargetPass& pass, const Activation<Bf16>& in, const KdaActivations& a, Matrix<Bf16> out) const;

 private:
  void project(Operations& ops, const Activation<Bf16>& in, const KdaActivations& a) const;

  KdaShape shape_;
  Weight to_qkv_;
  Weight to_gates_;
  Weight to_forget_;
  Weight to_gate_;
  /// With only what no pass changes.
  DeltaAttention rule_;
  Weight output_;
};

}  // namespace dspark
