#include "hub.h"

#include <curl/curl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <format>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>
#include <thread>

namespace fs = std::filesystem;

namespace {

std::string get_env(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

// An error that another attempt may not have.
struct TransientError : std::runtime_error {
  explicit TransientError(const std::string& message, curl_off_t retry_after_seconds = 0)
      : std::runtime_error(message), retry_after(retry_after_seconds) {}

  std::chrono::seconds retry_after;
};

class Request {
 public:
  explicit Request(const std::string& url) {
    const long timeout_seconds = std::stol(get_env("HF_HUB_DOWNLOAD_TIMEOUT", "30"));
    set_option(CURLOPT_URL, url.c_str());
    set_option(CURLOPT_FOLLOWLOCATION, 1L);
    set_option(CURLOPT_FAILONERROR, 1L);
    set_option(CURLOPT_CONNECTTIMEOUT, timeout_seconds);
    set_option(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set_option(CURLOPT_LOW_SPEED_TIME, timeout_seconds);
    if (const char* ca_file = std::getenv("SSL_CERT_FILE")) set_option(CURLOPT_CAINFO, ca_file);
    // libcurl does not send the token to another host after a redirect.
    if (const std::string token = get_env("HF_TOKEN", ""); !token.empty()) {
      set_option(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set_option(CURLOPT_XOAUTH2_BEARER, token.c_str());
    }
  }

  template <class Value>
  void set_option(CURLoption option, Value value) const {
    curl_easy_setopt(curl_.get(), option, value);
  }

  /// Returns false if the server does not support the requested range.
  bool perform() const {
    const CURLcode result = curl_easy_perform(curl_.get());
    if (result == CURLE_OK || result == CURLE_RANGE_ERROR) return result == CURLE_OK;
    if (result == CURLE_WRITE_ERROR) throw std::runtime_error("cannot write to the cache");
    if (result != CURLE_HTTP_RETURNED_ERROR) throw TransientError(curl_easy_strerror(result));
    const long status = get_info<long>(CURLINFO_RESPONSE_CODE);
    const std::string message = std::format("HTTP status {}", status);
    if (status == 408 || status == 429 || status >= 500)
      throw TransientError(message, get_info<curl_off_t>(CURLINFO_RETRY_AFTER));
    throw std::runtime_error(
        message + (status == 401 || status == 403 ? "; check the model name and HF_TOKEN" : ""));
  }

  template <class Value>
  Value get_info(CURLINFO key) const {
    Value value = {};
    curl_easy_getinfo(curl_.get(), key, &value);
    return value;
  }

  /// Returns a header of the last response, or "".
  std::string get_header(const char* name) const {
    curl_header* header = nullptr;
    curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &header);
    return header != nullptr ? header->value : "";
  }

 private:
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

// The partial file's name identifies the version of the remote file, so a later attempt or process
// resumes only the same version.
void resume_download(const std::string& url, const fs::path& path) {
  const Request head(url);
  head.set_option(CURLOPT_NOBODY, 1L);
  head.perform();
  const auto size = head.get_info<curl_off_t>(CURLINFO_CONTENT_LENGTH_DOWNLOAD_T);  // Or -1.
  const std::string partial = std::format("{}.{:x}-{}.partial", path.string(),
                                          std::hash<std::string>()(head.get_header("ETag")), size);
  const auto close_file = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close_file)> file(std::fopen(partial.c_str(), "ab"));
  if (!file) throw std::runtime_error("cannot write " + partial + ": " + std::strerror(errno));
  flock(fileno(file.get()), LOCK_EX);
  if (fs::exists(path)) {  // Another process finished the download.
    fs::remove(partial);
    return;
  }
  const auto get_partial_size = [&] { return static_cast<curl_off_t>(fs::file_size(partial)); };
  const auto fetch_rest = [&] {
    const Request request(url);
    request.set_option(CURLOPT_WRITEDATA, file.get());
    request.set_option(CURLOPT_RESUME_FROM_LARGE, get_partial_size());
    return request.perform();
  };
  const bool can_resume = get_partial_size() < size;
  if (!can_resume || !fetch_rest()) {
    fs::resize_file(partial, 0);
    fetch_rest();
  }
  if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0)
    throw std::runtime_error("cannot write " + partial + ": " + std::strerror(errno));
  if (size >= 0 && get_partial_size() != size)
    throw TransientError(std::format("expected {} bytes, got {}", size, get_partial_size()));
  fs::rename(partial, path);
}

void download(const std::string& url, const fs::path& path) try {
  using namespace std::chrono_literals;
  constexpr int kMaxAttempts = 6;
  std::cerr << "fetching " << url << '\n';
  fs::create_directories(path.parent_path());
  for (int attempt = 1;; ++attempt) {
    try {
      return resume_download(url, path);
    } catch (const TransientError& error) {
      if (attempt == kMaxAttempts) throw;
      std::cerr << error.what() << "; retrying\n";
      std::this_thread::sleep_for(
          std::clamp<std::chrono::milliseconds>(error.retry_after, 125ms * (1 << attempt), 5min));
    }
  }
} catch (const std::exception& error) {
  throw std::runtime_error("cannot fetch " + url + ": " + error.what());
}

}  // namespace

std::string get_model_file(const std::string& model, const std::string& file) {
  if (fs::is_directory(model)) return fs::path(model) / file;
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("-_./").contains(c);
  };
  if (model.empty() || model[0] == '/' || model[0] == '.' || model.contains("..") ||
      !std::ranges::all_of(model, is_allowed))
    throw std::runtime_error("'" + model + "' is neither a directory nor the name of a model");
  const fs::path cache =
      get_env("HF_HOME", get_env("XDG_CACHE_HOME", get_env("HOME", ".") + "/.cache"));
  const fs::path path = cache / "rote/models" / model / file;
  if (!fs::exists(path))
    download(
        get_env("HF_ENDPOINT", "https://huggingface.co") + "/" + model + "/resolve/main/" + file,
        path);
  return path;
}

std::string read_text(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path)) throw std::runtime_error("cannot read '" + path + "'");
  return (std::ostringstream() << file.rdbuf()).str();
}
