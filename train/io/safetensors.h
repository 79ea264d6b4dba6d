// A safetensors file is an 8-byte header length, a JSON header with each tensor's offsets, and the
// data.
#pragma once

#include "train/io/formats.h"

namespace rote::io {

bool is_safetensors(const InputFile& file);
void scan_safetensors(const InputFile& file, const TensorVisitor& visit);
void write_safetensors(const NamedTensors& tensors, OutputFile& file);

}  // namespace rote::io
