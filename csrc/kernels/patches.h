// Where a convolution's patches lie in its input. Images are NHWC and already padded.
#pragma once

#include "kernels/common.h"

namespace pynet::PYNET_ISA {

// A patch is a list of runs of consecutive elements: a kernel row each, or a tap each when dilation
// or groups leave gaps. Element k of run r of output pixel p is input[pixels[p] + runs[r] + k].
struct Patches {
  explicit Patches(const Parameters& parameters)
      : images(size(parameters, "images")),
        height(integer(parameters, "height")),
        image_row_size(integer(parameters, "image_row_size")),
        out_height(integer(parameters, "out_height")),
        out_width(integer(parameters, "out_width")),
        stride_y(integer(parameters, "stride_y")),
        pixel_stride(integer(parameters, "pixel_stride")),
        filters(integer(parameters, "filters")),
        groups(integer(parameters, "groups")),
        group_channels(integer(parameters, "group_channels")),
        run_length(integer(parameters, "run_length")),
        runs(table(parameters, "runs")),
        pixels(table(parameters, "pixels")) {}

  Index image_size() const { return height * image_row_size; }
  Index out_pixels() const { return out_height * out_width; }
  Index patch_size() const { return runs.size * run_length; }
  Index group_filters() const { return filters / groups; }

  // Calls visit(first, count) for bundles of as many images as the table of pixels covers, so
  // that small images fill tiles together.
  template <class Visit>
  PYNET_INLINE void for_bundles(Range range, Visit visit) const {
    const Index bundle = pixels.size / out_pixels();
    for (Index first = range.begin; first < range.end; first += bundle) {
      visit(first, min(bundle, range.end - first));
    }
  }

  // The output pixels whose run `run` lies in these image rows of the input.
  Range pixels_reaching(Range image_rows, Index run) const {
    const Index down = runs.data[run] / image_row_size;
    const auto first_at = [&](Index image_row) {
      return min(divide_up(max(image_row - down, 0), stride_y), out_height) * out_width;
    };
    return {first_at(image_rows.begin), first_at(image_rows.end)};
  }

  Size images;
  Index height;
  Index image_row_size;  // width × channels
  Index out_height;
  Index out_width;
  Index stride_y;
  Index pixel_stride;  // horizontal stride × channels
  Index filters;
  Index groups;
  Index group_channels;
  Index run_length;
  Table runs;
  Table pixels;
};

}  // namespace pynet::PYNET_ISA
