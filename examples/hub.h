#pragma once

#include <string>

/// Returns the path of a model's `file`. `model` is a directory or a Hugging Face model name. In
/// the latter case the file is downloaded once into the user's cache. Honors HF_ENDPOINT, HF_HOME,
/// HF_TOKEN and HF_HUB_DOWNLOAD_TIMEOUT.
std::string get_model_file(const std::string& model, const std::string& file);

std::string read_text(const std::string& path);
