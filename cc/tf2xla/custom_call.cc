#include "cc/tf2xla/custom_call.h"

#include <cstring>

#include "cc/ops/cpu_kernel.h"
#include "cc/ops/signature.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/device_factory.h"
#include "tensorflow/core/public/session_options.h"
#include "xla/shape_util.h"

namespace tro {
namespace {

constexpr char kTarget[] = "tro_reduce";

// The call's first operand is a constant: this, then `rank` Axis structs.
// Unlike attributes, that works the same with every version's calling
// convention.
struct Descriptor {
  Spec spec;
  int64_t rank;
  int64_t position[kOperandCount];  // Among the call's operands; 0 if absent.
};

absl::Status Execute(const void* const* operands, void* output,
                     const Executor& executor) {
  const auto* descriptor = static_cast<const Descriptor*>(operands[0]);
  Problem problem{descriptor->spec,
                  reinterpret_cast<const Axis*>(descriptor + 1),
                  descriptor->rank,
                  {},
                  output};
  for (int i = 0; i < kOperandCount; ++i) {
    const int64_t position = descriptor->position[i];
    if (position != 0) problem.operands[i] = operands[position];
  }
  return RunCpuKernel(problem, executor);
}

// All CPU devices share the process's intra-op threads, so any will do.
Executor IntraOpThreads() {
  static const tf::Device* const device =
      tf::DeviceFactory::NewDevice("CPU", tf::SessionOptions(),
                                   "/job:localhost/replica:0/task:0")
          .release();
  return device == nullptr ? Executor{} : ExecutorOf(*device);
}

#if TRO_HAS_FFI
namespace ffi = xla::ffi;
constexpr auto kApiVersion = xla::CustomCallApiVersion::API_VERSION_TYPED_FFI;

ffi::Error Handle(ffi::RemainingArgs arguments,
                  ffi::Result<ffi::AnyBuffer> output) {
  const void* operands[1 + kOperandCount];
  for (size_t i = 0; i < arguments.size(); ++i) {
    operands[i] = arguments.get<ffi::AnyBuffer>(i)->untyped_data();
  }
  const absl::Status status =
      Execute(operands, output->untyped_data(), IntraOpThreads());
  if (status.ok()) return ffi::Error::Success();
  return {ffi::ErrorCode::kResourceExhausted, std::string(status.message())};
}

XLA_FFI_DEFINE_HANDLER(kHandler, Handle,
                       ffi::Ffi::Bind().RemainingArgs().Ret<ffi::AnyBuffer>());
#else
constexpr auto kApiVersion =
    xla::CustomCallApiVersion::API_VERSION_STATUS_RETURNING_UNIFIED;

void Handle(void* output, const void** operands, const char*, size_t,
            XlaCustomCallStatus* failure) {
  const absl::Status status = Execute(operands, output, IntraOpThreads());
  if (status.ok()) return;
  XlaCustomCallStatusSetFailure(failure, status.message().data(),
                                status.message().size());
}
#endif

XlaOp DescriptorConstant(xla::XlaBuilder* builder, const Descriptor& descriptor,
                         const std::vector<Axis>& axes) {
  std::vector<int64_t> words((sizeof descriptor + axes.size() * sizeof(Axis)) /
                             8);
  std::memcpy(words.data(), &descriptor, sizeof descriptor);
  for (size_t a = 0; a < axes.size(); ++a) {
    std::memcpy(&words[(sizeof descriptor + a * sizeof(Axis)) / 8], &axes[a],
                sizeof(Axis));
  }
  return xla::ConstantR1<int64_t>(builder, words);
}

// The norm's gradient asks for the same norm in float64. If the forward call
// does too, XLA merges the two and reads the input once. That is worth a wider
// output only where the output is small beside the input.
bool ShouldShareWithGradient(const Spec& spec, const std::vector<Axis>& axes) {
  int64_t count = 1;
  int64_t elements = 1;
  for (const Axis& axis : axes) {
    elements *= axis.size;
    if (axis.reduced) count *= axis.size;
  }
  return spec.kind == Kind::kEuclideanNorm && !IsInteger(spec.result) &&
         count * SizeOf(spec.input) >= 512 && elements >= 1 << 14;
}

}  // namespace

XlaOp CallCpuKernel(Spec spec, XlaOp input, const std::vector<Source>& sources,
                    XlaOp mask, const std::vector<bool>& reduced,
                    xla::PrimitiveType result) {
  xla::XlaBuilder* builder = input.builder();
  const std::vector<int64_t> dims = DimsOf(input);
  std::vector<Axis> axes = MakeAxes(dims, reduced);
  const bool wide = ShouldShareWithGradient(spec, axes);
  if (wide) spec.result = DType::kFloat64;

  Descriptor descriptor{spec, static_cast<int64_t>(dims.size()), {}};
  std::vector<XlaOp> operands(1);
  for (size_t i = 0; i < sources.size(); ++i) {
    descriptor.position[i] = operands.size();
    operands.push_back(xla::Broadcast(Scalar(input, 0), sources[i].dims));
    for (size_t a = 0; a < dims.size(); ++a) {
      axes[a].stride[i] = sources[i].strides[a];
    }
  }
  if (mask.valid()) {
    descriptor.position[kMask] = operands.size();
    operands.push_back(mask);
    SetStrides(kMask, DimsOf(mask), axes);
  }
  operands[0] = DescriptorConstant(builder, descriptor, axes);

  const auto row_major = xla::ShapeUtil::MakeShapeWithDescendingLayout;
  std::vector<xla::Shape> shapes;
  for (const XlaOp& operand : operands) {
    shapes.push_back(row_major(TypeOf(operand), DimsOf(operand)));
  }
  const XlaOp call = xla::CustomCallWithLayout(
      builder, kTarget, operands,
      row_major(wide ? xla::F64 : result, ResultDims(dims, reduced, false)),
      shapes, /*opaque=*/"", /*has_side_effect=*/false,
      /*output_operand_aliasing=*/{}, /*literal=*/nullptr,
      xla::CustomCallSchedule::SCHEDULE_NONE, kApiVersion);
  if (!builder->first_error().ok()) return call;
  // A handle cannot be made into an XlaOp, so the call was built on stand-ins
  // of the sources' shapes.
  auto* instruction = xla::internal::XlaBuilderFriend::GetInstruction(call);
  for (size_t i = 0; i < sources.size(); ++i) {
    instruction->set_operand_ids(1 + i, sources[i].handle);
  }
  return Convert(call, result);
}

bool RegisterCustomCall() {
#if TRO_HAS_FFI
  return ffi::Ffi::RegisterStaticHandler(ffi::GetXlaFfiApi(), kTarget, "Host",
                                         kHandler) == nullptr;
#else
  xla::CustomCallTargetRegistry::Global()->Register(
      kTarget, reinterpret_cast<void*>(Handle), "Host");
  return true;
#endif
}

}  // namespace tro
