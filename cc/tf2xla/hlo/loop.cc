#include "cc/tf2xla/hlo/loop.h"

namespace tro {

Arrays BuildLoop(const Arrays& start,
                 const std::function<XlaOp(const Arrays&)>& goes_on,
                 const std::function<Arrays(const Arrays&)>& step) {
  xla::XlaBuilder* parent = start[0].builder();
  const XlaOp first = xla::Tuple(parent, start);
  const auto shape = parent->GetShape(first);
  if (!shape.ok()) return start;
  const auto unpack = [&](XlaOp tuple) {
    Arrays arrays;
    for (size_t i = 0; i < start.size(); ++i) {
      arrays.push_back(xla::GetTupleElement(tuple, i));
    }
    return arrays;
  };
  const auto build = [&](const char* name, const auto& make) {
    const auto builder = parent->CreateSubBuilder(name);
    const XlaOp root =
        make(unpack(xla::Parameter(builder.get(), 0, *shape, "p")));
    // A builder takes its last op as the result, so make `root` the last.
    xla::GetTupleElement(xla::Tuple(builder.get(), {root}), 0);
    return builder->BuildAndNoteError();
  };
  const auto packed_step = [&](const Arrays& arrays) {
    return xla::Tuple(arrays[0].builder(), step(arrays));
  };
  return unpack(xla::While(build("tro_goes_on", goes_on),
                           build("tro_step", packed_step), first));
}

}  // namespace tro
