#ifndef TRO_CC_TF2XLA_HLO_LOOP_H_
#define TRO_CC_TF2XLA_HLO_LOOP_H_

#include <functional>

#include "cc/tf2xla/hlo/math.h"

namespace tro {

// A loop that carries these arrays for as long as `goes_on` says.
Arrays BuildLoop(const Arrays& start,
                 const std::function<XlaOp(const Arrays&)>& goes_on,
                 const std::function<Arrays(const Arrays&)>& step);

}  // namespace tro

#endif  // TRO_CC_TF2XLA_HLO_LOOP_H_
