#include "train/io/images.h"

#include <png.h>

#include <csetjmp>
#include <cstdio>

// jpeglib.h needs <cstdio>, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

// Message codes.
#include <jerror.h>

#include "base/file.h"
#include "rote/data.h"

namespace rote::io {
namespace {

Tensor allocate_pixels(int64_t height, int64_t width, int64_t channels) {
  if (height * width > int64_t{1} << 28)
    fail("the image has {} by {} pixels, and the limit is 2^28", width, height);
  return empty({height, width, channels}, kUInt8);
}

// Converts the errors of a C library, whose handler must not return, to exceptions.
class ErrorTrap {
 public:
  /// `calls` must not have local variables with destructors, which longjmp would skip.
  template <class Calls>
  void run(const Calls& calls) {
    if (setjmp(target_) != 0) fail("{}", message_);  // NOLINT(modernize-avoid-setjmp-longjmp)
    calls();
  }

  [[noreturn]] void raise(const char* message) {
    message_ = message;
    std::longjmp(target_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }

 private:
  std::jmp_buf target_ = {};
  std::string message_;
};

// Returns the stored samples, as Pillow does: gamma, color profiles and alpha are ignored, and a
// 16-bit sample keeps its high byte.
Tensor decode_png(std::string_view bytes) {
  struct Decoder {
    png_structp png = nullptr;
    png_infop info = nullptr;
    ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }
  } decoder;
  auto& [png, info] = decoder;
  const auto raise_error = [](png_structp self, const char* message) {
    static_cast<ErrorTrap*>(png_get_error_ptr(self))->raise(message);
  };
  const auto read_bytes = [](png_structp self, png_bytep buffer, std::size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(self));
    if (count > rest.size()) png_error(self, "the PNG file is truncated");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(buffer), count));
  };
  ErrorTrap trap;
  trap.run([&] {
    png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &trap, raise_error,
                                 [](png_structp, const char*) {});
    info = png_create_info_struct(png);
    if (info == nullptr) trap.raise("cannot initialize libpng");
    png_set_read_fn(png, &bytes, read_bytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png, info);
  });
  Tensor pixels =
      allocate_pixels(png_get_image_height(png, info), png_get_image_width(png, info), 3);
  auto* data = pixels.transient_data_ptr<std::uint8_t>();
  trap.run([&] {
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    const int pass_count = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < pass_count; ++pass) {
      for (int64_t row = 0; row < pixels.size(0); ++row)
        png_read_row(png, data + row * pixels.stride(0), nullptr);
    }
  });
  return pixels;
}

[[noreturn]] void raise_jpeg_error(j_common_ptr decoder) {
  char message[JMSG_LENGTH_MAX];
  decoder->err->format_message(decoder, message);
  static_cast<ErrorTrap*>(decoder->client_data)->raise(message);
}

// As in Pillow, warnings such as stray bytes between markers are ignored, except for the end of the
// file.
Tensor decode_jpeg(std::string_view bytes) {
  jpeg_error_mgr errors = {};
  ErrorTrap trap;
  jpeg_decompress_struct decoder = {};
  decoder.err = jpeg_std_error(&errors);
  decoder.client_data = &trap;
  errors.error_exit = raise_jpeg_error;
  errors.emit_message = [](j_common_ptr self, int) {
    if (self->err->msg_code == JWRN_JPEG_EOF) raise_jpeg_error(self);
  };
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> decoder_guard(
      &decoder, jpeg_destroy_decompress);
  trap.run([&] {
    jpeg_create_decompress(&decoder);
    jpeg_mem_src(&decoder, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(&decoder, TRUE);
  });
  const bool is_cmyk = decoder.out_color_space == JCS_CMYK;
  if (!is_cmyk) decoder.out_color_space = JCS_RGB;
  Tensor pixels = allocate_pixels(decoder.image_height, decoder.image_width, is_cmyk ? 4 : 3);
  auto* data = pixels.transient_data_ptr<std::uint8_t>();
  trap.run([&] {
    jpeg_start_decompress(&decoder);
    while (decoder.output_scanline < decoder.output_height) {
      JSAMPROW row = data + decoder.output_scanline * pixels.stride(0);
      jpeg_read_scanlines(&decoder, &row, 1);
    }
  });
  // CMYK values are stored inverted.
  return is_cmyk ? (pixels.narrow(2, 0, 3) * (pixels.narrow(2, 3, 1) / 255)).round().to(kUInt8)
                 : pixels;
}

}  // namespace

ImageDecoder get_image_decoder(std::string_view prefix) {
  if (prefix.starts_with("\x89PNG")) return decode_png;
  if (prefix.starts_with("\xFF\xD8")) return decode_jpeg;
  fail("the file is neither a PNG nor a JPEG file");
}

}  // namespace rote::io

namespace rote::data {

Tensor read_image(const std::string& path) {
  return io::with_path_context("read", path, [&] {
    const std::string bytes = io::InputFile(path).open_stream().read_rest();
    const io::ImageDecoder decode = io::get_image_decoder(bytes);
    return decode(bytes).permute({2, 0, 1}).contiguous();
  });
}

void write_png(const Tensor& image, const std::string& path) {
  io::with_path_context("write", path, [&] {
    if (image.dim() != 3 || (image.size(0) != 1 && image.size(0) != 3) || image.numel() == 0 ||
        (image.dtype() != kUInt8 && !image.is_floating_point()))
      fail("an image is uint8 or floating point, and [1 or 3, height, width], not {}",
           image.spec());
    const Tensor input = image.detach().cpu().permute({1, 2, 0});
    const Tensor pixels =
        (input.is_floating_point()
             ? (input.to(kFloat32).nan_to_num().clamp(0, 1) * 255).round().to(kUInt8)
             : input)
            .contiguous();
    png_image header = {};
    header.version = PNG_IMAGE_VERSION;
    header.height = image.size(1);
    header.width = image.size(2);
    header.format = image.size(0) == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
    std::string bytes(PNG_IMAGE_PNG_SIZE_MAX(header), '\0');
    png_alloc_size_t size = bytes.size();
    if (png_image_write_to_memory(&header, bytes.data(), &size, 0, pixels.transient_data_ptr(), 0,
                                  nullptr) == 0)
      fail("{}", header.message);
    io::AtomicFileWriter file(path);
    file.write(std::string_view(bytes).substr(0, size));
    file.commit();
  });
}

}  // namespace rote::data
