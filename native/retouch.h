// Running a list of steps on one picture, in place. Each step is as torchvision defines it.
#pragma once

#include "buffer.h"
#include "resize.h"

namespace shardfeed {

// src/shardfeed/_media/steps.py has the same list, and says what each one's amount means.
enum class Operation {
  kNothing,
  kBrightness,
  kContrast,
  kSaturation,
  kHue,
  kSolarize,
  kBlur,
  // The others take only bytes.
  kPosterize,
  kAutoContrast,
  kEqualize,
  kSharpness,
  kShearX,
  kShearY,
  kTranslateX,
  kTranslateY,
  kRotate,
};

// One change to a picture. Both fields are floats, so that one array holds a batch's steps.
struct Step {
  float operation, amount;
};

// Runs steps on pictures that are grey or RGB, perhaps with alpha, and have no gaps between their rows. Bytes
// run to 255, and floats to 1. It keeps its memory from one picture to the next.
class Retoucher {
 public:
  void retouch(Pixels<uint8_t> picture, Span<Step> steps);
  void retouch(Pixels<float> picture, Span<Step> steps);

 private:
  // Copies the picture, for the steps in which a pixel depends on others.
  template <class Value>
  Pixels<const Value> copy_of(Pixels<Value> picture);

  Buffer copy_;
};

}  // namespace shardfeed
