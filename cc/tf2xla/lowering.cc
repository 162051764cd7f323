#include "cc/tf2xla/lowering.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "tensorflow/compiler/tf2xla/xla_compiler.h"
#include "tensorflow/compiler/tf2xla/xla_op_registry.h"

namespace tro {
namespace {

using Instruction = xla::HloInstructionProto;
using Friend = xla::internal::XlaBuilderFriend;

// A smaller operand stays in cache, where writing it costs less than XLA's
// reduce loses to the kernels.
constexpr int64_t kFusedBytes = 4 << 20;
// Every version of XLA fuses an operand into the sums of shorter rows.
constexpr int64_t kShortRow = 16;
// Shape arithmetic is on tensors no larger than this.
constexpr int64_t kShapeElements = 256;

const Instruction& OperandOf(xla::XlaBuilder* builder, const Instruction& user,
                             int index) {
  return *Friend::GetInstructionByHandle(builder, user.operand_ids(index));
}

std::vector<int64_t> SizesOf(const Instruction& instruction) {
  const auto& dims = instruction.shape().dimensions();
  return {dims.begin(), dims.end()};
}

int64_t Elements(const std::vector<int64_t>& dims) {
  return std::accumulate(dims.begin(), dims.end(), uint64_t{1},
                         std::multiplies<uint64_t>());
}

// For each axis of `user`, the axis of its operand that it runs along, or -1.
// False if `user` does more than add axes or drop those of size 1.
bool MapAxes(const Instruction& user, const std::vector<int64_t>& operand_dims,
             std::vector<int64_t>& map) {
  const std::vector<int64_t> dims = SizesOf(user);
  map.assign(dims.size(), -1);
  if (user.opcode() == "broadcast") {
    for (int a = 0; a < user.dimensions_size(); ++a)
      map[user.dimensions(a)] = a;
    return true;
  }
  size_t next = 0;
  for (size_t a = 0; a < dims.size(); ++a) {
    if (dims[a] == 1) continue;
    while (next < operand_dims.size() && operand_dims[next] == 1) ++next;
    if (next == operand_dims.size() || operand_dims[next] != dims[a]) {
      return false;
    }
    map[a] = next++;
  }
  return true;
}

// Looks through broadcasts, which strides can express.
Source FindSource(xla::XlaBuilder* builder, const Instruction* instruction) {
  std::vector<int64_t> axes(SizesOf(*instruction).size());
  std::iota(axes.begin(), axes.end(), 0);
  while (instruction->opcode() == "broadcast" ||
         instruction->opcode() == "reshape") {
    const Instruction& operand = OperandOf(builder, *instruction, 0);
    const auto& dynamic = operand.shape().is_dynamic_dimension();
    std::vector<int64_t> map;
    if (std::count(dynamic.begin(), dynamic.end(), true) > 0 ||
        !MapAxes(*instruction, SizesOf(operand), map)) {
      break;
    }
    for (int64_t& axis : axes) axis = axis < 0 ? -1 : map[axis];
    instruction = &operand;
  }
  Source source{instruction->id(), SizesOf(*instruction), {}};
  for (const int64_t axis : axes) {
    source.strides.push_back(
        axis < 0 || source.dims[axis] == 1
            ? 0
            : Elements({source.dims.begin() + axis + 1, source.dims.end()}));
  }
  return source;
}

// Whether the source is large and computed element by element from others.
bool WouldFuse(xla::XlaBuilder* builder, const Source& source, DType type) {
  if (Elements(source.dims) < kFusedBytes / SizeOf(type)) return false;
  const Instruction* instruction =
      Friend::GetInstructionByHandle(builder, source.handle);
  while (instruction->opcode() == "reshape") {
    instruction = &OperandOf(builder, *instruction, 0);
  }
  constexpr absl::string_view kElementwise[] = {
      "abs",      "add",         "clamp", "convert",  "cosine",  "divide",
      "erf",      "exponential", "log",   "logistic", "maximum", "minimum",
      "multiply", "negate",      "power", "rsqrt",    "select",  "sine",
      "sqrt",     "subtract",    "tanh"};
  return std::count(std::begin(kElementwise), std::end(kElementwise),
                    instruction->opcode()) > 0;
}

}  // namespace

bool IsPlainSum(const Spec& spec) {
  return !IsInteger(spec.input) && spec.accuracy_bits <= 32 &&
         (spec.kind == Kind::kEuclideanNorm || spec.kind == Kind::kSum ||
          spec.kind == Kind::kMean || spec.kind == Kind::kAbsSum);
}

bool IsForCpu(tensorflow::XlaOpKernelContext* ctx) {
  return ctx->compiler()->options().device_type.type_string() ==
         tensorflow::DEVICE_CPU_XLA_JIT;
}

int64_t RowLength(const std::vector<int64_t>& dims,
                  const std::vector<bool>& reduced) {
  const bool one = std::count(reduced.begin(), reduced.end(), true) == 1;
  return one && reduced.back() ? dims.back() : 0;
}

absl::StatusOr<LoweringSetting> ReadLoweringSetting() {
  const char* text = std::getenv("TF_REDUCE_OPS_LOWERING");
  const std::string setting = text == nullptr ? "" : text;
  if (setting.empty() || setting == "auto") return LoweringSetting::kAuto;
  if (setting == "portable") return LoweringSetting::kPortable;
  if (setting == "call") return LoweringSetting::kCall;
  return absl::InvalidArgumentError(
      absl::StrCat("TF_REDUCE_OPS_LOWERING is '", setting,
                   "'; it must be auto, portable or call"));
}

absl::StatusOr<std::vector<Source>> ChooseLowering(
    const Spec& spec, XlaOp input, const std::vector<bool>& reduced,
    bool can_call) {
  const auto setting = ReadLoweringSetting();
  if (!setting.ok()) return setting.status();
  const std::vector<Source> portable;
  const int64_t elements = Elements(DimsOf(input));
  if (!can_call || *setting == LoweringSetting::kPortable || elements == 0)
    return portable;

  xla::XlaBuilder* builder = input.builder();
  const Instruction& producer = *Friend::GetInstruction(input);
  std::vector<Source> sources = {FindSource(builder, &producer)};
  if (producer.opcode() == "subtract" && spec.input <= DType::kFloat64) {
    sources = {FindSource(builder, &OperandOf(builder, producer, 0)),
               FindSource(builder, &OperandOf(builder, producer, 1))};
  }
  if (*setting == LoweringSetting::kCall) return sources;

  // A shape may depend on the result, and XLA cannot evaluate a call to get it.
  if (elements <= kShapeElements &&
      (IsInteger(spec.input) || builder->IsConstant(input).value_or(false))) {
    return portable;
  }
  // XLA runs any other reduce on CPU so slowly that writing the operand out is
  // the lesser cost.
  if (!IsPlainSum(spec) || elements < kFusedBytes / SizeOf(spec.input)) {
    return sources;
  }
  // The kernels transpose such rows in cache, and XLA does so in registers.
  const int64_t row = RowLength(DimsOf(input), reduced);
  const bool short_rows =
      spec.input == DType::kFloat32 && row > 0 && row < kShortRow;
  if (short_rows && sources.size() == 2) return portable;
  for (const Source& source : sources) {
    if ((kCpuFusesIntoReduce || short_rows) &&
        WouldFuse(builder, source, spec.input)) {
      return portable;
    }
  }
  return sources;
}

}  // namespace tro
