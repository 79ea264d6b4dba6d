#include "rote/data.h"
#include "train/io/formats.h"
#include "train/io/images.h"

namespace rote::data {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDecodedExtensions[] = {".png", ".jpg", ".jpeg", ".jpe", ".jfif"};
// torchvision counts these as samples too.
constexpr std::string_view kOtherExtensions[] = {".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp"};

bool is_hidden(const fs::path& path) {
  return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
}

// Throws for a sample that cannot be decoded, so that the error precedes training.
bool is_sample(const fs::path& path) {
  const std::string extension = io::get_extension(path);
  if (!std::ranges::contains(kOtherExtensions, extension))
    return std::ranges::contains(kDecodedExtensions, extension);
  io::with_path_context("read", path,
                        [&] { io::get_image_decoder(io::InputFile(path).read_prefix(4)); });
  return true;
}

// Follows symbolic links, except those to `ancestors`, which are canonical paths.
void find_images(const fs::path& directory, std::vector<fs::path> ancestors,
                 std::vector<fs::path>& files) {
  const fs::path canonical_path = fs::canonical(directory);
  if (std::ranges::contains(ancestors, canonical_path)) return;
  ancestors.push_back(canonical_path);
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    if (is_hidden(entry)) continue;
    if (entry.is_directory()) find_images(entry, ancestors, files);
    else if (is_sample(entry)) files.push_back(entry);
  }
}

}  // namespace

ImageFolder::ImageFolder(const std::string& root) {
  io::with_path_context("read", root, [&] {
    for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
      if (entry.is_directory() && !is_hidden(entry)) classes_.push_back(entry.path().filename());
    }
    std::ranges::sort(classes_);
    for (int64_t label = 0; label < std::ssize(classes_); ++label) {
      std::vector<fs::path> files;
      find_images(fs::path(root) / classes_[label], {fs::canonical(root)}, files);
      std::ranges::sort(files);
      for (const fs::path& file : files) files_.emplace_back(file, label);
    }
    if (files_.empty())
      fail("the root must contain a directory of .png or .jpg files for each class");
  });
}

Samples ImageFolder::get(int64_t index) const {
  if (index < 0 || index >= size())
    fail<IndexError>("ImageFolder: there is no image {} among {}", index, size());
  return {read_image(files_[index].first) / 255, tensor(files_[index].second)};
}

}  // namespace rote::data
