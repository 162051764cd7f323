#include "cc/tf2xla/gpu_programs.h"

#include <cmath>

#include "cc/core/programs/all.h"
#include "cc/tf2xla/total.h"
#include "cc/tf2xla/tuning.h"

namespace tro {
namespace programs {
namespace {

using hlo::Number;

void EuclideanNorm(HloSlices& s) {
  Measure<kSquaresOnly>(s);
  s.Give([](auto& z) {
    return Fence(Sqrt(z.squares)) * Pow2(-Exponent(z.x_scale));
  });
}

// Float64 holds the variance of any narrower floats.
void Variance(HloSlices& s) {
  Measure<kCentred>(s);
  if (s.wants_mean) {
    s.Give([&](auto& z) { return Select(z.count > 0, s.mean, kNaN); });
  }
  s.Give([&](auto& z) {
    const Number inverse = Pow2(-Exponent(z.x_scale));
    return z.squares * inverse * inverse / Max(z.count - s.parameter, 0);
  });
}

void Moments(HloSlices& s) {
  s.wants_mean = true;
  Variance(s);
}

void LogSumExp(HloSlices& s) {
  SumBesideWinner(s);
  s.Give([](auto& z) {
    return z.peak + Select(Abs(z.peak) < kInf, Log1p(z.total), z.nans);
  });
}

// It makes the same sums as the value, so XLA makes them once.
void LogSumExpGrad(HloSlices& s) {
  SumBesideWinner(s);
  s.Map(LogSumExpSlopes(), [&](auto& z) {
    const Number winner = Exp(z.peak - z.shift + z.power * kLn2);
    const Number total =
        Select(z.peak == kInf, z.cross + z.nans,
               Select(z.peak == -kInf, z.nans, winner * (1 + z.total)));
    const auto factor =
        FactorOf(s.arithmetic, z.given[0], InverseOrZero(total), Number(0));
    return Pack(z.shift, z.power, factor.first, factor.second);
  });
}

// For a zero vector it gives the dot product, which is zero or else NaN.
void Cosine(HloSlices& s) {
  Measure<kCross | kYSquares>(s);
  s.Give([](auto& z) {
    const Number lengths = Fence(Sqrt(z.squares * z.y_total));
    return Clamp(z.cross / Select(lengths > 0, lengths, 1), -1, 1);
  });
}

void AbsSum(HloSlices& s) {
  s.Sum(Magnitudes<false>(), NoCoefficients(),
        [](auto& z, const auto& sums) { z.total = sums[0]; });
  s.Give([](auto& z) { return z.total; });
}

void CountNonzero(HloSlices& s) {
  CountUnmasked(s);
  s.Sum(
      TiesAndNaNs<true>(), [](auto&) { return Pack(Number(0)); },
      [](auto& z, const auto& counts) {
        z.total = Select(counts[1] > 0, kNaN, z.count - counts[0]);
      });
  s.Give([](auto& z) { return z.total; });
}

// Whether float32 powers serve for this order. The base is exact, being scaled
// by a power of two, so a larger order would overflow. A smaller one would
// magnify the rounding, or miss the terms that underflow.
bool IsModerateOrder(double order) {
  return std::abs(order) <= 32 && (order >= 1.25 || order <= -1);
}

struct ScaledPowers : Stage {
  double exponent;

  Number Of(const HloElement& e, const Number& scale) const {
    const Number base = e.Scaled(Abs(e.x()), scale);
    const double rounded = static_cast<float>(exponent);
    const Number power = Pow(base, rounded);
    if (rounded == exponent) return power;
    return power * (1 + Clamp(Log(base), -90, 90) * (exponent - rounded));
  }
  auto operator()(const HloElement& e, const Number& scale) const {
    return Pack(Of(e, scale));
  }
};

void SumPowers(HloSlices& s) {
  FindLargestKey<true>(s, s.parameter > 0 ? 1 : -1);
  s.Update([&](auto& z) { z.x_scale = ScaleToOne(s.arithmetic, Abs(z.peak)); });
  s.Sum(
      ScaledPowers{{}, s.parameter}, [](auto& z) { return Pack(z.x_scale); },
      [](auto& z, const auto& sums) { z.total = sums[0]; });
}

void PNorm(HloSlices& s) {
  if (s.parameter < 0) CountUnmasked(s);
  SumPowers(s);
  s.Give([&](auto& z) {
    const Number root = Exp(Log(z.total) * (1 / s.parameter));
    return Select(z.count > 0, root * Pow2(-Exponent(z.x_scale)), 0);
  });
}

struct ScaledPowerSlopes : Stage {
  ScaledPowers powers;

  Number operator()(const HloElement& e, const Number& scale,
                    const Number& first, const Number& second) const {
    return WithSignOf(e.x(), e.Scaled(powers.Of(e, scale) * first, second));
  }
};

void PNormGrad(HloSlices& s) {
  SumPowers(s);
  s.Map(ScaledPowerSlopes{{}, {{}, s.parameter - 1}}, [&](auto& z) {
    const Number level = Select(
        Abs(z.peak) < kInf, Exp(Log(z.total) * (1 / s.parameter - 1)), kNaN);
    const auto factor = FactorOf(s.arithmetic, z.given[0], level, Number(0));
    return Pack(z.x_scale, factor.first, factor.second);
  });
}

using Program = void (*)(HloSlices&);

// It is null where the hooks are cheap enough.
Program GpuProgramFor(const Spec& spec) {
  const bool real = !IsComplex(spec.input);
  // A float32 sum of magnitudes has only the range of its input.
  const bool fits = spec.accuracy_bits > 16 || SizeOf(spec.result) == 2;
  switch (spec.kind) {
    case Kind::kEuclideanNorm:
      return BitsPerPart(spec.input) != 32 ? EuclideanNorm : nullptr;
    case Kind::kVariance:
    case Kind::kStd:
      return Variance;
    case Kind::kMoments:
      return Moments;
    case Kind::kLogSumExp:
      return LogSumExp;
    case Kind::kCosine:
      return Cosine;
    case Kind::kAbsSum:
      return real && fits ? AbsSum : nullptr;
    case Kind::kCountNonzero:
      return real ? CountNonzero : nullptr;
    case Kind::kPNorm:
      return real && IsModerateOrder(spec.parameter) ? PNorm : nullptr;
    case Kind::kSum:
    case Kind::kMean:
    case Kind::kProd:
    case Kind::kMax:
    case Kind::kMin:
    case Kind::kAbsMax:
    case Kind::kAbsMin:
    case Kind::kCount:
      break;
  }
  return nullptr;
}

}  // namespace
}  // namespace programs

namespace {

// For complex64. A program for each part would have XLA write the parts out.
hlo::Number ComplexVariance(const Request& request) {
  const Slices s = SlicesOf(request.target, request.spec, request.inputs[0],
                            request.mask, request.reduced);
  const auto sum = [&](XlaOp x, int64_t block) {
    return s.Reduce({x}, {s.Constant(0, TypeOf(x))}, Total::Add, block)[0];
  };
  const XlaOp x = MapParts(AtBounds(request.inputs[0]),
                           [](XlaOp part) { return Convert(part, xla::F64); });
  const XlaOp count = s.Count();
  const XlaOp mean = MapParts(sum(x, kGpuBlock), [&](XlaOp part) {
    return DivideExactly(part, count);
  });
  const XlaOp squares = sum(TimesConjugate(x - s.Broadcast(mean)), 0);
  return hlo::Number(squares) /
         Max(hlo::Number(count) - request.spec.parameter, 0);
}

}  // namespace

bool HasGpuProgram(const Request& request) {
  const Spec& spec = request.spec;
  if (request.target == Target::kGpu && spec.input == DType::kComplex128) {
    // XLA would write out both parts for the three sums of the hooks.
    return spec.kind == Kind::kEuclideanNorm;
  }
  // The differences of float32 points come as float64.
  return request.target == Target::kGpu && !IsInteger(spec.input) &&
         TypeOf(request.inputs[0]) != xla::F64 && spec.accuracy_bits <= 32 &&
         programs::GpuProgramFor(spec) != nullptr;
}

Arrays RunGpuProgram(const Request& request) {
  Spec spec = request.spec;
  const programs::Program program = programs::GpuProgramFor(spec);
  const bool is_complex = IsComplex(spec.input);
  spec.input = PartOf(spec.input);
  // The cosine's sums cancel, so float32 input takes float64 products.
  const Precision precision =
      spec.kind == Kind::kCosine
          ? PrecisionFor(request.target, MapKind::kCosineGrad, spec.input)
          : PrecisionFor(request.target, spec.accuracy_bits);
  const auto run = [&](const std::vector<Arrays>& inputs) {
    std::vector<Part> parts;
    for (const Arrays& elements : inputs) {
      parts.push_back(Part{elements, request.reduced, request.mask});
      parts.back().may_reside = !is_complex;
    }
    HloSlices s(request.target, spec, precision, parts, {});
    program(s);
    return s.results;
  };
  const XlaOp x = request.inputs[0];
  std::vector<hlo::Number> results;
  if (!is_complex) {
    results = run({request.inputs});
  } else if (spec.kind == Kind::kEuclideanNorm) {
    results = run({{xla::Real(x)}, {xla::Imag(x)}});
  } else {
    results = {ComplexVariance(request)};
  }
  if (spec.kind == Kind::kStd) results[0] = Sqrt(results[0]);
  const XlaOp model =
      xla::Broadcast(xla::ConstantR0(x.builder(), 0.0),
                     ResultDims(DimsOf(x), request.reduced, false));
  Arrays outputs;
  for (const hlo::Number& y : results) {
    outputs.push_back(Convert(y.Like(model), request.result));
  }
  return outputs;
}

bool HasSegmentProgram(const Spec& spec) {
  return spec.input < DType::kFloat64 && spec.accuracy_bits <= 32 &&
         (spec.kind == Kind::kVariance || spec.kind == Kind::kStd ||
          spec.kind == Kind::kMoments || spec.kind == Kind::kLogSumExp);
}

Arrays RunSegmentProgram(Target target, const Spec& spec, const Part& part) {
  HloSlices s(target, {{}, DType::kFloat32, {}, 0, spec.parameter},
              PrecisionFor(target, 32), {part}, {});
  programs::GpuProgramFor(spec)(s);
  if (spec.kind == Kind::kStd) s.results[0] = Sqrt(s.results[0]);
  Arrays results;
  for (const hlo::Number& y : s.results) results.push_back(y.op);
  return results;
}

Precision PrecisionFor(Target target, MapKind kind, DType type) {
  // These subtract terms that each have been rounded several times.
  constexpr MapKind kCancelling[] = {
      MapKind::kLayerNormGrad,   MapKind::kRmsNormGrad,
      MapKind::kSoftmaxGrad,     MapKind::kLogSoftmaxGrad,
      MapKind::kL2NormalizeGrad, MapKind::kClipByNormGrad,
      MapKind::kCosineGrad};
  const Precision precision = PrecisionFor(target, BitsPerPart(type));
  const bool cancels =
      std::count(std::begin(kCancelling), std::end(kCancelling), kind) > 0;
  return cancels && precision == Precision::kSingle ? Precision::kDouble
                                                    : precision;
}

void RunMapProgram(MapKind kind, HloSlices& s) {
  if (kind == MapKind::kPNormGrad && s.arithmetic.range == 127 &&
      programs::IsModerateOrder(s.parameter)) {
    return programs::PNormGrad(s);
  }
  if (kind == MapKind::kLogSumExpGrad && s.arithmetic.range == 127) {
    return programs::LogSumExpGrad(s);
  }
  programs::RunProgram(kind, s);
}

}  // namespace tro
