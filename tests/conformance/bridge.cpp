// Calls Rote's functions by name for replay.py. Each request on standard input and each reply on
// standard output is one MessagePack value; wire.py defines the format.
#include <rote/extend/function.h>
#include <rote/rote.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <nlohmann/json.hpp>

using namespace rote;
using Json = nlohmann::json;
using Integers = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;

namespace {

Dtype parse_dtype(const std::string& name) {
  for (std::size_t i = 0; i < kDtypeCount; ++i) {
    if (to_string(static_cast<Dtype>(i)) == name) return static_cast<Dtype>(i);
  }
  throw std::invalid_argument("unknown dtype " + name);
}

class Decoder {
 public:
  /// The decoded tensors that require grad, in decoding order.
  Tensors leaves;

  Value value(const Json& json) {
    if (json.is_null()) return {};
    if (json.is_boolean()) return Scalar(json.get<bool>());
    if (json.is_number_integer()) return Scalar(json.get<int64_t>());
    if (json.is_number()) return Scalar(json.get<double>());
    if (json.is_string()) return json.get<std::string>();
    if (json.contains("memory")) return tensor(json);
    if (json.contains("dtype")) return parse_dtype(json["dtype"]);
    if (json.contains("integers")) return json["integers"].get<Integers>();
    if (json.contains("reals")) return json["reals"].get<std::vector<double>>();
    if (json.contains("tensors")) return tensors(json["tensors"]);
    std::vector<indexing::TensorIndex> indices;
    for (const Json& item : json.at("indices")) indices.push_back(index(item));
    return indices;
  }

  Tensors tensors(const Json& list) {
    Tensors all;
    for (const Json& item : list) all.push_back(item.is_null() ? Tensor() : tensor(item));
    return all;
  }

 private:
  Tensor tensor(const Json& json) {
    const Dtype dtype = parse_dtype(json["dtype"]);
    const auto& bytes = json["memory"].get_binary();
    const Tensor memory = empty(static_cast<int64_t>(bytes.size() / element_size(dtype)), dtype);
    std::ranges::copy(bytes, static_cast<std::uint8_t*>(memory.data_ptr()));
    Tensor view = memory
                      .as_strided(json["sizes"].get<Integers>(), json["strides"].get<Integers>(),
                                  json["offset"].get<int64_t>())
                      .detach();
    if (json["requires_grad"]) leaves.push_back(view.requires_grad_());
    return view;
  }

  indexing::TensorIndex index(const Json& json) {
    if (json.is_null()) return indexing::None;
    if (json.is_boolean()) return json.get<bool>();
    if (json.is_number()) return json.get<int64_t>();
    if (json.is_string()) return indexing::Ellipsis;
    if (json.is_object()) return tensor(json);
    const auto get_bound = [&](int i) {
      return json[i].is_null() ? std::nullopt : std::optional(json[i].get<int64_t>());
    };
    return indexing::Slice(get_bound(0), get_bound(1), get_bound(2));
  }
};

Json encode_tensors(const Tensors& tensors) {
  Json list = Json::array();
  for (const Tensor& tensor : tensors) {
    Json& json = list.emplace_back();
    if (!tensor.defined()) continue;
    const Tensor dense = tensor.detach().to_dense().contiguous();
    const auto* bytes = static_cast<const std::uint8_t*>(dense.data_ptr());
    json = {{"dtype", to_string(tensor.dtype())},
            {"sizes", tensor.sizes().vec()},
            {"is_contiguous", tensor.is_contiguous()},
            {"memory", Json::binary({bytes, bytes + dense.nbytes()})}};
  }
  return list;
}

Tensors as_tensors(const Value& result) {
  if (const auto* list = std::get_if<Tensors>(&result)) return *list;
  if (const auto* scalar = std::get_if<Scalar>(&result)) return {full({}, *scalar)};
  return {std::get<Tensor>(result)};
}

// Skips outputs that have no weights or do not require grad.
Tensors compute_gradients(const Tensors& outputs, const Tensors& weights, const Tensors& leaves,
                          bool create_graph) {
  Tensors used;
  Tensors used_weights;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad() || !weights.at(i).defined()) continue;
    used.push_back(outputs[i]);
    used_weights.push_back(weights[i]);
  }
  return used.empty() ? Tensors(leaves.size())
                      : autograd::grad(used, leaves, used_weights, true, create_graph, true);
}

Json handle_request(const Json& request) {
  Decoder decoder;
  std::vector<Value> arguments;
  NamedValues keywords;
  for (const Json& argument : request["arguments"]) arguments.push_back(decoder.value(argument));
  for (const Json& pair : request["keywords"])
    keywords.emplace_back(pair[0], decoder.value(pair[1]));
  Tensors results = as_tensors(invoke(request["name"].get<std::string>(), arguments, keywords));
  std::erase_if(results, [](const Tensor& result) { return !result.defined(); });
  Json reply = {{"values", encode_tensors(results)}};
  if (request["weights"].empty()) return reply;
  const Tensors weights = decoder.tensors(request["weights"][0]);
  reply["gradients"] = encode_tensors(compute_gradients(results, weights, decoder.leaves, false));
  if (request["weights"].size() == 1) return reply;
  const Tensors first_gradients = compute_gradients(results, weights, decoder.leaves, true);
  reply["second derivatives"] = encode_tensors(compute_gradients(
      first_gradients, decoder.tensors(request["weights"][1]), decoder.leaves, false));
  return reply;
}

void send_reply(const Json& reply) {
  Json::to_msgpack(reply, std::cout);
  std::cout.flush();
}

}  // namespace

int main() try {
  std::ios::sync_with_stdio(false);
  Json names = Json::array();
  for (const FunctionSchema& function : all_functions()) {
    names.push_back(function.name);
    if (function.has_in_place) names.push_back(function.name + "_");
  }
  send_reply(names);
  while (std::cin.peek() != EOF) {
    const Json request = Json::from_msgpack(std::cin, false);
    try {
      send_reply(handle_request(request));
    } catch (const Error& error) {
      send_reply({{"error", error.what()}});
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
