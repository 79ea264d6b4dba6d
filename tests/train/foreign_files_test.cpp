// Files that PyTorch, NumPy and Pillow wrote. tests/data/make_foreign_files.py makes them.
#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;

namespace {

std::string get_sample_path(const std::string& name) { return ROTE_TESTS_DIR "/foreign/" + name; }

}  // namespace

TEST_CASE("each form of a pickled tensor or number loads under its name") {
  const Tensor values = tensor({1, 2}, kFloat32);
  for (const char* name : {"forms.pt", "forms_legacy.pt"}) {
    INFO(name);
    check_all_same(load(get_sample_path(name)), {{"pair.0", values},
                                                 {"pair.1", values + 2},
                                                 {"queue.0", values},
                                                 {"subclass", values},
                                                 {"uint16", tensor({2, 65535}, kInt32)},
                                                 {"float8", values.to(kBFloat16)},
                                                 {"negated", -values},
                                                 {"conjugated", tensor({{3, -4}}, kFloat32)},
                                                 {"epoch", tensor(3, kInt64)},
                                                 {"options.rate", tensor(0.1, kFloat64)},
                                                 {"options.shuffle", tensor(true)},
                                                 {"accuracy", tensor(-0.75, kFloat32)}});
  }
}

TEST_CASE("a pickled or frozen module loads as its weights") {
  const Tensor weight = tensor({{1, 2}}, kFloat32);
  const Tensor bias = full({1}, 3.0);
  for (const char* name : {"module.pt", "no_checksums.pt"})
    check_all_same(load(get_sample_path(name)), {{"weight", weight}, {"bias", bias}});
  check_all_same(load(get_sample_path("frozen.pt")),
                 {{"CONSTANTS.c0", weight}, {"CONSTANTS.c1", bias}});
}

TEST_CASE("load_weights reads a PyTorch file") {
  const nn::Linear layer(2, 1);
  layer.load_weights(get_sample_path("module.pt"));
  check_all_same(layer.state_dict(), load(get_sample_path("module.pt")));
}

TEST_CASE("sparse and quantized tensors and NumPy arrays in a pickle load as their values") {
  const NamedTensors tensors = load(get_sample_path("layouts.pt"));
  const NamedTensors expected = tensors.under("expected.");
  CHECK(expected.size() == 18);
  CHECK(tensors.size() == 2 * expected.size());
  for (const auto& [name, values] : expected) {
    INFO(name);
    CHECK(tensors["stored." + name].dtype() == values.dtype());
    CHECK_CLOSE(tensors["stored." + name].to_dense(), values, 1e-6);
  }
  for (const char* name : {"stored.coo", "stored.csr", "stored.csc", "stored.bsr"})
    CHECK(tensors[name].storage_type() == StorageType::Csr);
  CHECK(tensors["stored.rows"].storage_type() == StorageType::RowSparse);
}

TEST_CASE("every 8-bit floating-point value widens exactly") {
  const NamedTensors tensors = load(get_sample_path("float8.safetensors"));
  CHECK(tensors.size() == 10);
  for (const auto& [name, values] : tensors.under("stored.")) {
    INFO(name);
    CHECK_CLOSE(values, tensors["expected." + name], 0);
  }
}

TEST_CASE("the numeric arrays of an .npz file load, whatever else it holds") {
  check_all_same(
      load(get_sample_path("mixed.npz")),
      {{"values", tensor({1, 2}, kInt64)}, {"pairs", arange(1, 9, kFloat32).view({2, 2, 2})}});
}

TEST_CASE_FIXTURE(TempDirectory, "a JPEG file has Pillow's pixels, and a warning hides no error") {
  for (const auto& [mode, expected] : load(get_sample_path("jpeg_pixels.npz"))) {
    INFO(mode);
    std::filesystem::copy_file(get_sample_path(mode + ".jpg"), get_path(mode));
    CHECK_SAME(data::read_image(get_path(mode)), expected);
    std::string bytes = read_file(mode);
    const std::size_t quantization_table = bytes.find("\xFF\xDB");
    bytes.insert(quantization_table, "abc");  // Stray bytes cause a warning.
    CHECK_SAME(data::read_image(write("a.jpg", bytes)), expected);
    CHECK_THROWS_CONTAINING(data::read_image(write("a.jpg", bytes.substr(0, bytes.size() - 20))),
                            "Premature end");
    bytes[quantization_table + 4] = '\xFE';  // Makes the table a comment.
    CHECK_THROWS_CONTAINING(data::read_image(write("a.jpg", bytes)), "Quantization table");
  }
}
