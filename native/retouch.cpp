#include "retouch.h"

#include <cmath>

#include "blur.h"
#include "jitter.h"
#include "tones.h"
#include "warp.h"

namespace shardfeed {
namespace {

Operation operation_of(Step step) {
  constexpr float kLargestAmount = 1e31f;
  expect(step.operation >= 0 && step.operation <= static_cast<int>(Operation::kRotate), "an operation");
  expect(std::abs(step.amount) <= kLargestAmount, "a finite amount");
  return static_cast<Operation>(static_cast<int>(step.operation));
}

template <class Value>
bool has_pixels(Pixels<Value> picture) {
  expect(picture.channels >= 1 && picture.channels <= 4, "1 to 4 channels");
  expect(picture.stride == picture.width * picture.channels, "rows with no gaps");
  return picture.height && picture.width;
}

}  // namespace

template <class Value>
Pixels<const Value> Retoucher::copy_of(Pixels<Value> picture) {
  const size_t size = picture.height * picture.stride * sizeof(Value);
  copy_.reserve(size);
  std::memcpy(copy_.data(), picture.data, size);
  return {reinterpret_cast<const Value*>(copy_.data()), picture.height, picture.width, picture.channels};
}

void Retoucher::retouch(Pixels<uint8_t> picture, Span<Step> steps) {
  if (!steps.size || !has_pixels(picture)) return;
  const size_t count = picture.height * picture.width, channels = picture.channels;
  Tones tones(picture);
  const auto warp_by = [&](Warp map) { warp(copy_of(tones.applied()), map, picture); };
  for (const Step step : steps) {
    const float amount = step.amount;
    switch (operation_of(step)) {
      case Operation::kNothing:
        break;
      case Operation::kBrightness:
        blend_with_level(tones.table(), Tones::kLevels, channels, 0, amount);
        break;
      case Operation::kContrast: {
        const float mean = mean_grey(tones.applied().data, count, channels);
        blend_with_level(tones.table(), Tones::kLevels, channels, mean, amount);
        break;
      }
      case Operation::kSaturation:
        saturate(tones.applied().data, count, channels, amount);
        break;
      case Operation::kHue:
        turn_hue(tones.applied().data, count, channels, amount);
        break;
      case Operation::kSolarize:
        solarize(tones.table(), Tones::kLevels, channels, amount);
        break;
      case Operation::kBlur:
        blur(copy_of(tones.applied()), amount, picture);
        break;
      case Operation::kPosterize:
        tones.posterize(amount);
        break;
      case Operation::kAutoContrast:
        tones.stretch();
        break;
      case Operation::kEqualize:
        tones.equalize();
        break;
      case Operation::kSharpness:
        sharpen(copy_of(tones.applied()), amount, picture);
        break;
      case Operation::kShearX:
        warp_by({1, amount, 0, 0, 1, 0});
        break;
      case Operation::kShearY:
        warp_by({1, 0, 0, amount, 1, 0});
        break;
      case Operation::kTranslateX:
        warp_by({1, 0, -amount, 0, 1, 0});
        break;
      case Operation::kTranslateY:
        warp_by({1, 0, 0, 0, 1, -amount});
        break;
      case Operation::kRotate:
        warp_by(Warp::turn(amount, picture.height, picture.width));
        break;
    }
  }
  tones.applied();
}

void Retoucher::retouch(Pixels<float> picture, Span<Step> steps) {
  if (!steps.size || !has_pixels(picture)) return;
  const size_t count = picture.height * picture.width, channels = picture.channels;
  for (const Step step : steps) {
    switch (operation_of(step)) {
      case Operation::kNothing:
        break;
      case Operation::kBrightness:
        blend_with_level(picture.data, count, channels, 0, step.amount);
        break;
      case Operation::kContrast:
        blend_with_level(picture.data, count, channels, mean_grey(picture.data, count, channels),
                         step.amount);
        break;
      case Operation::kSaturation:
        saturate(picture.data, count, channels, step.amount);
        break;
      case Operation::kHue:
        turn_hue(picture.data, count, channels, step.amount);
        break;
      case Operation::kSolarize:
        solarize(picture.data, count, channels, step.amount / 255);
        break;
      case Operation::kBlur:
        blur(copy_of(picture), step.amount, picture);
        break;
      default:
        throw_bad_call("an operation that takes floats");
    }
  }
}

}  // namespace shardfeed
