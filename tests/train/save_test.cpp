// A save is one transaction, and replaces only the contents of a writable regular file.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <map>

#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;

namespace {

namespace fs = std::filesystem;

constexpr int kShardCount = 2;
constexpr const char* kFileNames[] = {"a.safetensors", "a.npz", "a.index.json"};

NamedTensors make_state(Index version) {
  return {{"a", full({2}, version)}, {"b", full({2000}, version)}};
}

void save_state(const NamedTensors& state, const std::string& path) {
  save(state, path, {.shard_bytes = 1});
}

// Makes flock fail with ENOSYS on the calling thread, as on a file system without locks.
bool disable_flock() {
  sock_filter instructions[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_flock, 0, 1),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program = {std::size(instructions), instructions};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

}  // namespace

TEST_CASE_FIXTURE(TempDirectory, "each index keeps its state through renames, copies and links") {
  Random random(1);
  std::map<std::string, Index> versions;
  const auto sample_path = [&] {
    return get_path(std::to_string(random.between(0, 3)) + ".index.json");
  };
  for (Index step = 0; step < 60; ++step) {
    const std::string source = sample_path();
    const std::string target = sample_path();
    const Index action = random.between(0, 3);
    if (!versions.contains(source) || source == target) {
      save_state(make_state(step), target);
      versions[target] = step;
    } else {
      fs::remove(target);
      versions[target] = versions[source];
      if (action == 0) fs::copy_file(source, target);
      else fs::create_hard_link(source, target);
      if (action >= 2) {
        fs::remove(source);
        versions.erase(source);
      }
    }
    for (const auto& [index_path, version] : versions)
      check_all_same(load(index_path), make_state(version));
  }
}

TEST_CASE_FIXTURE(TempDirectory, "a sharded save replaces an invalid index, and its own shards") {
  for (const char* text : {"", "{", R"({"weight_map": {"a": "kept.safetensors"}})"}) {
    write("kept.safetensors", "not a shard");
    save_state(make_state(1), write("a.index.json", text));
    const auto initial_count = file_count();
    save_state(make_state(2), get_path("a.index.json"));
    check_all_same(load(get_path("a.index.json")), make_state(2));
    CHECK(file_count() == initial_count);
    CHECK(fs::exists(get_path("kept.safetensors")));
  }
}

TEST_CASE_FIXTURE(TempDirectory, "a copy of an index keeps its shards under any name") {
  const std::string index = get_path("model.index.json");
  save({{"x", ones(2)}}, index);
  std::filesystem::copy_file(index, get_path("backup"));
  save({{"x", zeros(2)}}, index);
  std::filesystem::rename(get_path("backup"), index);
  CHECK_SAME(load(index)["x"], ones(2));
}

TEST_CASE("concurrent saves and loads see only complete states") {
  for (const bool has_flock : {true, false}) {
    for (const char* name : kFileNames) {
      const TempDirectory directory;
      const std::string file = directory.get_path(name);
      save_state(make_state(0), file);
      const auto initial_count = directory.file_count();
      const auto count_mixed_states = [&](Index version) {
        if (!has_flock && !disable_flock()) throw Error("cannot install a seccomp filter");
        int mixed_count = 0;
        for (int round = 0; round < 10; ++round) {
          save_state(make_state(version), file);
          const NamedTensors state = load(file);
          mixed_count += state["a"][0].item<int>() != state["b"][-1].item<int>() ? 1 : 0;
        }
        return mixed_count;
      };
      auto first = std::async(std::launch::async, count_mixed_states, 1);
      auto second = std::async(std::launch::async, count_mixed_states, 2);
      CHECK(first.get() == 0);
      CHECK(second.get() == 0);
      if (has_flock) CHECK(directory.file_count() == initial_count);
    }
  }
}

TEST_CASE_FIXTURE(TempDirectory, "a killed save keeps the state, and the next removes its files") {
  const std::string file = get_path("a.index.json");
  save_state(make_state(1), file);
  const NamedTensors state = make_state(2);
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGXFSZ, [](int) { raise(SIGKILL); });
    const rlimit limit = {4096, 4096};  // Only the second shard exceeds it.
    setrlimit(RLIMIT_FSIZE, &limit);
    capture_error_message([&] { save_state(state, file); });
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE(WTERMSIG(status) == SIGKILL);
  CHECK(file_count() == 2 * (1 + kShardCount));
  check_all_same(load(file), make_state(1));
  save_state(state, file);
  CHECK(file_count() == 1 + kShardCount);
}

TEST_CASE_FIXTURE(TempDirectory, "a save writes the target of a link, and keeps its permissions") {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  for (const char* name : kFileNames) {
    const TempDirectory target_directory;
    const std::string target = target_directory.get_path(name);
    fs::create_symlink(target, get_path(name));
    save_state(make_state(1), get_path(name));
    check_all_same(load(target), make_state(1));
    fs::permissions(target, kPrivate);
    save_state(make_state(2), get_path(name));
    CHECK(fs::is_symlink(get_path(name)));
    check_all_same(load(get_path(name)), make_state(2));
    for (const auto& entry : fs::directory_iterator(target_directory.path))
      CHECK(entry.status().permissions() == kPrivate);
  }
  CHECK(file_count() == std::ssize(kFileNames));
}

TEST_CASE_FIXTURE(TempDirectory, "the shards of a linked index may be beside the link") {
  const TempDirectory blobs;
  save_state(make_state(1), get_path("a.index.json"));
  fs::rename(get_path("a.index.json"), blobs.get_path("0123"));
  fs::create_symlink(blobs.get_path("0123"), get_path("a.index.json"));
  check_all_same(load(get_path("a.index.json")), make_state(1));
}

TEST_CASE_FIXTURE(TempDirectory, "a save does not replace a read-only file or a FIFO") {
  for (const char* name : kFileNames) {
    fs::permissions(write(name, "original"), fs::perms::owner_read);
    CHECK_THROWS_CONTAINING(save_state(make_state(1), get_path(name)), "read-only");
    CHECK(read_file(name) == "original");
    fs::remove(get_path(name));
    REQUIRE(mkfifo(get_path(name).c_str(), 0600) == 0);
    CHECK_THROWS_CONTAINING(save_state(make_state(1), get_path(name)), "not a regular file");
    CHECK(fs::is_fifo(get_path(name)));
  }
  CHECK(file_count() == std::ssize(kFileNames));
}
