// XLA custom calls into CPU code, over every version's calling convention.

#ifndef TRO_CC_TF_PRIVATE_CUSTOM_CALL_H_
#define TRO_CC_TF_PRIVATE_CUSTOM_CALL_H_

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "cc/tf2xla/hlo_math.h"
#include "xla/shape_util.h"

namespace tro {

// Gets row-major buffers. Sizes come in a constant operand, which unlike an
// attribute works the same in every version.
using CallTarget = absl::Status (*)(const void* const* operands,
                                    void* const* outputs);

inline xla::Shape RowMajor(xla::PrimitiveType type,
                           const std::vector<int64_t>& dims) {
  return xla::ShapeUtil::MakeShapeWithDescendingLayout(type, dims);
}

// A constant operand that holds a header and then some rows. Neither may have
// padding, whose bytes would be arbitrary.
template <typename Header, typename Row>
XlaOp BytesConstant(xla::XlaBuilder* builder, const Header& header,
                    const std::vector<Row>& rows) {
  static_assert(sizeof(Header) % 8 == 0 && sizeof(Row) % 8 == 0);
  std::vector<int64_t> words((sizeof header + rows.size() * sizeof(Row)) / 8);
  std::memcpy(words.data(), &header, sizeof header);
  for (size_t i = 0; i < rows.size(); ++i) {
    std::memcpy(&words[(sizeof header + i * sizeof(Row)) / 8], &rows[i],
                sizeof(Row));
  }
  return xla::ConstantR1<int64_t>(builder, words);
}

// The call gives a tuple even for one output, so that the older convention
// passes every target an array of outputs.
inline XlaOp BuildCustomCall(const char* target, const Arrays& operands,
                             const std::vector<xla::Shape>& outputs,
                             bool has_side_effect = false) {
  std::vector<xla::Shape> shapes;
  for (const XlaOp& operand : operands) {
    shapes.push_back(RowMajor(TypeOf(operand), DimsOf(operand)));
  }
  return xla::CustomCallWithLayout(
      operands[0].builder(), target, operands,
      xla::ShapeUtil::MakeTupleShape(outputs), shapes,
      /*opaque=*/"", has_side_effect, /*output_operand_aliasing=*/{},
      /*literal=*/nullptr, xla::CustomCallSchedule::SCHEDULE_NONE,
      TRO_HAS_FFI ? xla::API_VERSION_TYPED_FFI
                  : xla::API_VERSION_STATUS_RETURNING_UNIFIED);
}

// Returns whether XLA accepted the target.
template <CallTarget kRun>
bool RegisterCustomCall(const char* target) {
#if TRO_HAS_FFI
  namespace ffi = xla::ffi;
  static const auto handler =
      ffi::Ffi::Bind()
          .RemainingArgs()
          .RemainingRets()
          .To([](ffi::RemainingArgs arguments, ffi::RemainingRets results) {
            absl::InlinedVector<const void*, 8> operands;
            absl::InlinedVector<void*, 4> outputs;
            for (size_t i = 0; i < arguments.size(); ++i) {
              operands.push_back(
                  arguments.get<ffi::AnyBuffer>(i)->untyped_data());
            }
            for (size_t i = 0; i < results.size(); ++i) {
              outputs.push_back(
                  (*results.get<ffi::AnyBuffer>(i))->untyped_data());
            }
            const absl::Status status = kRun(operands.data(), outputs.data());
            if (status.ok()) return ffi::Error::Success();
            return ffi::Error(static_cast<ffi::ErrorCode>(status.code()),
                              std::string(status.message()));
          })
          .release();
  XLA_FFI_Handler* const call = [](XLA_FFI_CallFrame* frame) {
    return handler->Call(frame);
  };
  return ffi::Ffi::RegisterStaticHandler(ffi::GetXlaFfiApi(), target, "Host",
                                         call) == nullptr;
#else
  const auto call = [](void* output, const void** operands, const char*, size_t,
                       XlaCustomCallStatus* failure) {
    const absl::Status status = kRun(operands, static_cast<void**>(output));
    // XlaCustomCallStatusSetFailure is not exported.
    if (!status.ok()) failure->message = std::string(status.message());
  };
  xla::CustomCallTargetRegistry::Global()->Register(
      target, reinterpret_cast<void*>(+call), "Host");
  return true;
#endif
}

}  // namespace tro

#endif  // TRO_CC_TF_PRIVATE_CUSTOM_CALL_H_
