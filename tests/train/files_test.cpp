#include <dlpack/dlpack.h>
#include <sys/resource.h>

#include <csignal>

#include "tests/support/resumable_run.h"
#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;
using namespace std::string_literals;

namespace {

NamedTensors make_test_tensors(bool has_bfloat16) {
  Random random(1);
  NamedTensors tensors = {{"empty", ones({0, 3})},
                          {"a \"quoted\" é/name", tensor(2.5)},
                          {"csr", eye(3).to_sparse_csr()},
                          {"rows", eye(3).triu(1).flip(0).to_row_sparse()}};
  for (const Dtype dtype : kEveryDtype) {
    if (has_bfloat16 || dtype != kBFloat16)
      tensors.emplace_back(
          std::to_string(tensors.size()),
          random.make_noncontiguous(random.integers(random.shape(3, 5), 0, 99).to(dtype)));
  }
  return tensors;
}

std::string prefix_length(const std::string& text, std::size_t width) {
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), width) + text;
}

std::string make_npy_file(const std::string& header, const std::string& elements) {
  return "\x93NUMPY\1\0"s + prefix_length(header, 2) + elements;
}

// Wraps the pickle `object`, whose tensors use the storage "0", in PyTorch's legacy format.
std::string make_torch_file(const std::string& object) {
  return "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.K\1.}."s + object +
         ".]U\0010a.\4\0\0\0\0\0\0\0\1\2\3\4"s;
}

// Pickles a tensor of the elements `offset` and `offset + 2` of storage "0".
std::string pickle_tensor(char offset) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((U\7storagectorch\nByteStorage\nU\0010U\3cpuK\4tQK"s +
         offset + "K\2\x85K\2\x85\x89}tR";
}

}  // namespace

TEST_CASE_FIXTURE(TempDirectory, "tensors round-trip through each format") {
  for (const std::string name : {"a.safetensors", "b.safetensors.index.json", "c.npz"}) {
    for (const bool compress : {false, true}) {
      const NamedTensors tensors = make_test_tensors(name != "c.npz");
      save(tensors, get_path(name), {.compress = compress, .shard_bytes = 64});
      check_all_same(load(get_path(name)), tensors);
    }
  }
  save({{"any", eye(2, 3).t()}}, get_path("one.npy"));
  CHECK_SAME(load(get_path("one.npy"))["one"], eye(3, 2));
  CHECK_THROWS_CONTAINING(save(make_test_tensors(true), get_path("c.npz")),
                          "NumPy has no bfloat16");
  CHECK_THROWS_CONTAINING(save({{"a", ones(1)}, {"a", ones(1)}}, get_path("c.npz")),
                          "two tensors are named 'a'");
  CHECK_THROWS_CONTAINING(load(write("model.onnx", "graph")), "must end in");
}

TEST_CASE_FIXTURE(TempDirectory, "a loaded tensor owns its memory") {
  for (const std::string name : {"x.safetensors", "x.npy", "x.npz"}) {
    save({{"x", zeros(5000)}}, get_path(name));
    const std::string other_bytes = read_file(name);
    save({{"x", ones(5000)}}, get_path(name));
    load(get_path(name))["x"].detach().zero_();
    const Tensor loaded = load(get_path(name))["x"];
    std::ofstream(get_path(name), std::ios::binary) << other_bytes;
    CHECK_SAME(loaded, ones(5000));
    std::filesystem::resize_file(get_path(name), 0);
    CHECK_SAME(loaded, ones(5000));
  }
}

TEST_CASE_FIXTURE(TempDirectory, "loading allocates each weight once") {
  constexpr std::size_t kLayerBytes = 512 * 512 * sizeof(float);
  const auto measure_reserved_growth = [](const auto& action) {
    const auto get_reserved = [] {
      return memory_stats().live_bytes + memory_stats().pooled_bytes;
    };
    trim_memory();
    const std::size_t initial_bytes = get_reserved();
    action();
    return get_reserved() - initial_bytes;
  };
  const NamedTensors tensors = {{"x", ones({8, 512, 512})}};
  for (const std::string name : {"x.safetensors", "x.index.json", "x.npy", "x.npz"}) {
    INFO(name);
    save(tensors, get_path(name));
    CHECK(measure_reserved_growth([&] { load(get_path(name)); }) < 10 * kLayerBytes);
  }
  nn::Sequential net{nn::Linear(512, 512), nn::Linear(512, 512), nn::Linear(512, 512),
                     nn::Linear(512, 512)};
  Checkpoint().add("net", net).save(get_path("run.ckpt"));
  for (const Tensor& parameter : net.parameters()) parameter.detach().zero_();
  CHECK(measure_reserved_growth([&] { Checkpoint().add("net", net).load(get_path("run.ckpt")); }) <
        3 * kLayerBytes);
  check_all_same(net.state_dict(), load(get_path("run.ckpt")).under("net/"));
  for (const std::string name : {"net.safetensors", "net.index.json", "net.npz"}) {
    INFO(name);
    save(net.state_dict(), get_path(name), {.shard_bytes = 3 * kLayerBytes});
    for (const Tensor& parameter : net.parameters()) parameter.detach().zero_();
    CHECK(measure_reserved_growth([&] { net.load_weights(get_path(name)); }) < 2 * kLayerBytes);
    check_all_same(net.state_dict(), load(get_path("run.ckpt")).under("net/"));
  }
}

TEST_CASE_FIXTURE(TempDirectory,
                  "load_weights selects and converts, and checks all tensors first") {
  const nn::Linear layer(2, 1);
  const NamedTensors expected = {{"weight", tensor({{3, 0}}, kFloat32)}, {"bias", full({1}, 5.0)}};
  save({{"epoch", tensor(1)},
        {"model.kernel", expected["weight"].t().to_sparse_csr()},
        {"model.bias", expected["bias"].to(kFloat64)}},
       get_path("a.npz"));
  const auto convert = [](const std::string& name, const Tensor& tensor) {
    return name == "kernel" ? NamedTensors{{"weight", tensor.t()}} : NamedTensors{{name, tensor}};
  };
  layer.load_weights(get_path("a.npz"), {.prefix = "model.", .convert = convert});
  check_all_same(layer.state_dict(), expected);
  CHECK(layer.load_weights(get_path("a.npz"), {.strict = false, .prefix = "model."}).missing_keys ==
        Names{"weight"});

  save({{"weight", zeros({1, 2})}, {"bias", ones(2)}}, get_path("a.npz"));
  CHECK_THROWS_CONTAINING(layer.load_weights(get_path("a.npz")), "bias is float32[2]");
  save({{"weight", zeros({1, 2})}, {"bias", ones(1)}}, get_path("a.npz"));
  std::string bytes = read_file("a.npz");
  bytes[bytes.find("\0\0\x80\x3f"s)] = 1;
  CHECK_THROWS_CONTAINING(layer.load_weights(write("a.npz", bytes)), "checksum");
  check_all_same(layer.state_dict(), expected);
}

TEST_CASE_FIXTURE(TempDirectory, "load_weights holds one storage of a PyTorch file at a time") {
  constexpr std::uint32_t kStorageBytes = 1 << 16;
  const std::string size = "J" + prefix_length(std::string(kStorageBytes, 0), 4).substr(0, 4);
  std::string pickle = "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.K\1.}.}";
  std::string keys = ".]";
  std::string storages = ".";
  nn::Module module;
  for (const std::string name : {"a", "b", "c", "d"}) {
    module.register_buffer(name, zeros(kStorageBytes, kUInt8));
    for (const std::string& part :
         {"U\1" + name,
          "ctorch._utils\n_rebuild_tensor\n((U\7storagectorch\nByteStorage\nU\1" + name,
          "U\3cpu" + size, "tQK\0"s + size, "\x85K\1\x85tRs"s})
      pickle += part;
    keys += "U\1" + name + "a";
    storages += prefix_length(std::string(kStorageBytes, name[0]), 8);
  }
  const std::size_t initial_bytes = memory_stats().live_bytes;
  const auto check_memory = [&](const std::string& name, const Tensor& tensor) {
    CHECK(memory_stats().live_bytes < initial_bytes + 2 * kStorageBytes);
    return NamedTensors{{name, tensor}};
  };
  module.load_weights(write("a.pt", pickle + keys + storages), {.convert = check_memory});
  CHECK_SAME(module.state_dict()["d"], full({kStorageBytes}, int{'d'}, kUInt8));
}

TEST_CASE_FIXTURE(TempDirectory, "load reads a checkpoint under any file name") {
  int steps = 7;
  for (const std::string name : {"x.ckpt", "x.pt", "x.npz", "x.json", "x"}) {
    Checkpoint().add("steps", steps).save(get_path(name));
    CHECK_VALUES(load(get_path(name))["steps/value"], 7);
  }
}

TEST_CASE_FIXTURE(TempDirectory, ".npz files use zip64, and keep long names") {
  const NamedTensors tensors = {{std::string(600, 'a'), ones(1)}, {std::string(601, 'a'), eye(2)}};
  save(tensors, get_path("a.npz"));
  check_all_same(load(get_path("a.npz")), tensors);
  CHECK(read_file("a.npz").contains("PK\6\6"));  // The zip64 end of central directory record.
  CHECK_THROWS_CONTAINING(save({{"a\0b"s, ones(1)}}, get_path("a.npz")), "contain NUL");
  std::string bytes = read_file("a.npz");
  bytes[bytes.find("\0\0\x80\x3f"s)] = 1;
  CHECK_THROWS_CONTAINING(load(write("a.npz", bytes)), "does not match its checksum");
}

TEST_CASE_FIXTURE(TempDirectory, "Python 2's OrderedDict and storage views load") {
  const std::string pairs = "](](U\1a" + pickle_tensor(0) + "e](U\1nI8589934592\nee";
  check_all_same(
      load(write("a.pt", make_torch_file("ccollections\nOrderedDict\n" + pairs + "\x85R"))),
      {{"a", tensor({1, 3}, kUInt8)}, {"n", tensor(int64_t{1} << 33)}});
  std::string view = pickle_tensor(0);
  view.insert(view.find("tQ"), "U\0011K\1K\3\x87");
  CHECK_VALUES(load(write("a.pt", make_torch_file(view)))["a"], {2, 4});
}

TEST_CASE_FIXTURE(TempDirectory, ".npy files load in either memory order and either endianness") {
  const Tensor x = load(
      write("x.npy", make_npy_file("{'descr': '>u2', 'fortran_order': True, 'shape': (2L, 2L)}",
                                   "\0\1\0\2\1\0\xff\xff"s)))["x"];
  CHECK_VALUES(x, {{1, 256}, {2, 65535}});
  CHECK_THROWS_CONTAINING(
      load(write("x.npy",
                 make_npy_file("{'descr': '|O', 'fortran_order': False, 'shape': ()}", "N."))),
      "no dtype for 'O'");
  CHECK_THROWS_CONTAINING(
      load(write("x.npy",
                 make_npy_file(
                     "{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000,)}", ""))),
      "x.npy");
}

TEST_CASE_FIXTURE(TempDirectory,
                  "PyTorch files load their tensors by key path, and execute no code") {
  const std::string command =
      "cos\nsystem\nX" + prefix_length("touch " + get_path("ran"), 4) + "\x85R";
  const NamedTensors tensors = load(write(
      "a.pt", make_torch_file("}(U\5model}U\1w" + pickle_tensor(1) + "sU\4hook" + command + "u")));
  check_all_same(tensors, {{"model.w", tensor({2, 4}, kUInt8)}});
  CHECK(file_count() == 1);
  CHECK_THROWS_CONTAINING(load(write("a.pt", make_torch_file(pickle_tensor(2)))), "a.pt");
  CHECK_THROWS_CONTAINING(
      load(write("a.pt", make_torch_file(pickle_tensor(0) + std::string(100000, '\x85')))),
      "nested more than 200 deep");
  std::string doubling = pickle_tensor(0);
  for (int i = 0; i < 100; ++i) doubling += "q\1h\1\x86";
  CHECK_THROWS_CONTAINING(load(write("a.pt", make_torch_file(doubling))),
                          "too many repeated references");
}

TEST_CASE_FIXTURE(TempDirectory, "an inconsistent safetensors file is rejected") {
  const auto read = [&](const std::string& header) {
    return load(write("a.safetensors", prefix_length(header, 8) + "\1\2"));
  };
  CHECK_VALUES(read(R"({"x": {"dtype": "I16", "shape": [], "data_offsets": [0, 2]}})")["x"], 513);
  CHECK_THROWS_CONTAINING(read(R"({"x": {"dtype": "I16", "shape": [9], "data_offsets": [0, 2]}})"),
                          "does not fill bytes 0 to 2");
  CHECK_THROWS_CONTAINING(read(R"({"x": {"dtype": "U8", "shape": [-2], "data_offsets": [0, 2]}})"),
                          "expected a list of non-negative integers");
  CHECK_THROWS_CONTAINING(read("{}"), "2 bytes that belong to no tensor");
  CHECK_THROWS_CONTAINING(read(std::string(100000, '[')), "nested more than 16 deep");
  CHECK_THROWS_CONTAINING(
      load(write("a.index.json", R"({"weight_map": {"x": "../a.safetensors"}})")),
      "not in the index file's directory");
}

TEST_CASE_FIXTURE(TempDirectory,
                  "a truncated or corrupted file either loads or throws an error that names it") {
  save(make_test_tensors(true), get_path("f.safetensors"));
  save(make_test_tensors(false), get_path("f.npz"), {.compress = true});
  save({{"x", eye(3)}}, get_path("f.npy"));
  write("f.pt", make_torch_file("}q\1(U\1a" + pickle_tensor(0) + "q\2U\1b](h\2h\1eu"));
  Random random(1);
  for (const std::string name : {"f.safetensors", "f.npz", "f.npy", "f.pt"}) {
    const std::string intact = read_file(name);
    const auto sample_offset = [&] { return random.between(0, std::ssize(intact) - 1); };
    for (int round = 0; round < 300; ++round) {
      CHECK_THROWS_CONTAINING(load(write(name, intact.substr(0, sample_offset()))), name.c_str());
      std::string changed = intact;
      for (Index left = random.between(1, 3); left > 0; --left)
        changed[sample_offset()] = random.random_bool() ? intact[sample_offset()]
                                                        : static_cast<char>(random.between(0, 255));
      try {
        for (const auto& [tensor_name, tensor] : load(write(name, changed)))
          CHECK(tensor.clone().sizes() == tensor.sizes());
      } catch (const Error& error) {
        CHECK(std::string(error.what()).contains(name));
      }
    }
  }
}

TEST_CASE_FIXTURE(TempDirectory,
                  "a full disk leaves the previous file intact, and no temporary file") {
  rlimit original_limit = {};
  getrlimit(RLIMIT_FSIZE, &original_limit);
  for (const std::string name : {"a.safetensors", "a.npy", "a.npz", "a.index.json"}) {
    save({{"a", ones(2)}}, get_path(name));
    const std::string message = capture_error_message([&] {
      const ScopeExit restore([&, handler = std::signal(SIGXFSZ, SIG_IGN)] {
        setrlimit(RLIMIT_FSIZE, &original_limit);
        std::signal(SIGXFSZ, handler);
      });
      const rlimit small = {4096, original_limit.rlim_max};
      setrlimit(RLIMIT_FSIZE, &small);
      save({{"a", zeros(9999)}}, get_path(name));
    });
    CHECK(message.ends_with("File too large"));
    CHECK_SAME(load(get_path(name))["a"], ones(2));
  }
  CHECK(file_count() == 5);
}

TEST_CASE_FIXTURE(TempDirectory, "a resumed run is bitwise identical to an uninterrupted one") {
  manual_seed(1);
  ResumableRun().train(12, get_path("unbroken"));
  for (const int stop : {1, 5, 7}) {
    manual_seed(1);
    ResumableRun().train(stop, get_path("broken"));
    manual_seed(2);
    ResumableRun resumed;
    resumed.checkpoint().load(get_path("broken"));
    CHECK(resumed.last_gradient.is_sparse());
    resumed.train(12, get_path("broken"));
    CHECK((read_file("broken") == read_file("unbroken")));
  }
}

TEST_CASE_FIXTURE(TempDirectory, "loading a mismatched checkpoint changes nothing") {
  const std::string file = get_path("run.safetensors");
  ResumableRun().train(2, file);
  ResumableRun run;
  optim::SGD other(run.net.parameters());
  const Tensor before = run.net.parameters()[0].detach().clone();
  CHECK_THROWS_CONTAINING(
      Checkpoint().add("net", run.net).add("steps", run.steps).add("adam", other).load(file),
      "SGD");
  CHECK_THROWS_CONTAINING(run.checkpoint().add("more", other).load(file), "no entry named 'more'");
  CHECK(run.steps == 0);
  CHECK_SAME(run.net.parameters()[0], before);
  save({{"rote_checkpoint_version", tensor(2)}}, file);
  CHECK_THROWS_CONTAINING(run.checkpoint().load(file), "has format version 2");
}

TEST_CASE("DLPack shares memory both ways, and keeps it alive") {
  for (const Dtype dtype : kEveryDtype) {
    DLManagedTensorVersioned* managed = toDLPackVersioned(eye(2, 3, dtype).t().slice(0, 1));
    CHECK(managed->dl_tensor.strides[1] == 3);
    const void* memory = managed->dl_tensor.data;
    const Tensor back = fromDLPack(toDLPack(fromDLPack(managed)));
    CHECK(back.data_ptr() == memory);
    CHECK(back.dtype() == dtype);
    CHECK_VALUES(back, {{0, 1}, {0, 0}});
  }
  DLManagedTensorVersioned* managed = toDLPackVersioned(ones(2));
  managed->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  CHECK_THROWS_CONTAINING(fromDLPack(managed).zero_(), "read-only");
}

TEST_CASE("fromDLPack calls the deleter of a tensor with another major version") {
  int deleter_calls = 0;
  DLManagedTensorVersioned* exported = toDLPackVersioned(ones(2));
  DLManagedTensorVersioned managed = *exported;
  managed.version.major = DLPACK_MAJOR_VERSION + 1;
  managed.manager_ctx = &deleter_calls;
  managed.deleter = [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); };
  CHECK_THROWS_CONTAINING(fromDLPack(&managed), "major version");
  CHECK(deleter_calls == 1);
  exported->deleter(exported);
}

TEST_CASE_FIXTURE(TempDirectory, "a scalar is in TensorBoard's file once it is added") {
  const SummaryWriter writer(path);
  writer.add_scalar("loss", 1.5, 300);
  const std::string name = std::filesystem::directory_iterator(path)->path().filename();
  CHECK(name.starts_with("events.out.tfevents."));
  for (const std::string& part : {"brain.Event:2"s, "\x10\xac\2"s, "\n\4loss\x15\0\0\xc0\x3f"s})
    CHECK(read_file(name).contains(part));
}
