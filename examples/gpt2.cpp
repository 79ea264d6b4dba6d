// Fine-tunes GPT-2 on a text file, and continues a prompt.
#include "gpt2.h"

#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "hub.h"
#include "options.h"
#include "stopwatch.h"
#include "tokenizer.h"

using namespace rote;

namespace {

struct Settings {
  std::string model = "openai-community/gpt2";
  std::string device = "cpu";
  std::string prompt = "The best way to learn is";
  std::string text;
  std::string save;
  std::string logits;
  int tokens = 50;
  double temperature = 0.8;
  int steps = 100;
  int batch_size = 4;
  int length = 64;
  double lr = 5e-5;
  bool bfloat16 = false;
  int seed = 1;

  std::optional<Dtype> autocast() const {
    return bfloat16 ? std::optional(kBFloat16) : std::nullopt;
  }
};

gpt2::Model load_model(const std::string& name) {
  const auto json = nlohmann::json::parse(read_text(get_model_file(name, "config.json")));
  const gpt2::Model model({json.at("vocab_size"), json.at("n_positions"), json.at("n_embd"),
                           json.at("n_layer"), json.at("n_head")});
  model.load_weights(get_model_file(name, "model.safetensors"),
                     {.convert = [](const std::string& key, const Tensor& tensor) {
                       return gpt2::convert_weights({{key, tensor}});
                     }});
  return model;
}

// Reads `text` sequentially and wraps around at its end.
void fine_tune(const gpt2::Model& model, const Tensor& text, const Settings& settings) {
  if (text.numel() < 2)
    throw Error("--text must have at least 2 tokens, got " + std::to_string(text.numel()));
  optim::AdamW adam(model.parameters(), {.lr = settings.lr});
  const int64_t count = int64_t{settings.batch_size} * settings.length;
  for (int step = 0; step < settings.steps; ++step) {
    const Stopwatch stopwatch;
    const Tensor window = text.index_select(
        0, arange(step * count, (step + 1) * count + 1, text.device()) % text.numel());
    adam.zero_grad();
    const Tensor loss =
        (AutocastGuard(settings.autocast()),
         cross_entropy(
             model.forward(window.slice(0, 0, -1).view({settings.batch_size, -1})).flatten(0, 1),
             window.slice(0, 1)));
    loss.backward();
    adam.step();
    const auto value = loss.item<double>();
    std::printf("step %d loss %.5f in %.1f ms\n", step + 1, value, 1e3 * stopwatch.seconds());
    std::fflush(stdout);
  }
  adam.zero_grad();
}

void generate(const gpt2::Model& model, const Tokenizer& tokenizer, Tensor tokens,
              const Settings& settings) {
  if (tokens.numel() == 0 || tokens.numel() + settings.tokens > model.config.positions)
    throw Error("--prompt must be non-empty, and its " + std::to_string(tokens.numel()) +
                " tokens plus --tokens=" + std::to_string(settings.tokens) +
                " must not exceed n_positions=" + std::to_string(model.config.positions));
  std::vector<gpt2::KvCache> caches = model.make_caches(tokens.numel() + settings.tokens);
  std::cout << settings.prompt;
  const Stopwatch stopwatch;
  for (int i = 0; i < settings.tokens; ++i) {
    const Tensor logits = model.forward(tokens, &caches);
    tokens = settings.temperature > 0 ? (logits / settings.temperature).softmax(1).multinomial(1)
                                      : logits.argmax(1, true);
    std::cout << tokenizer.decode(tokens.item<int64_t>()) << std::flush;
  }
  std::printf("\n%d tokens in %.1f ms\n", settings.tokens, 1e3 * stopwatch.seconds());
}

int run(const Settings& settings) {
  const Device device(settings.device);
  const std::string text = settings.text.empty() ? "" : read_text(settings.text);
  const Tokenizer tokenizer(read_text(get_model_file(settings.model, "tokenizer.json")));
  const gpt2::Model model = load_model(settings.model);
  model.to(device);
  if (!settings.text.empty()) fine_tune(model, tensor(tokenizer.encode(text), device), settings);
  if (!settings.save.empty()) {
    std::filesystem::create_directories(settings.save);
    save(gpt2::convert_weights(model.state_dict()), settings.save + "/model.safetensors");
    for (const char* file : {"config.json", "tokenizer.json"})
      std::filesystem::copy_file(get_model_file(settings.model, file), settings.save + "/" + file,
                                 std::filesystem::copy_options::skip_existing);
  }
  manual_seed(settings.seed);
  const NoGradGuard no_grad;
  const Tensor prompt = tensor(tokenizer.encode(settings.prompt), device).unsqueeze(0);
  if (!settings.logits.empty()) save({{"logits", model.forward(prompt)}}, settings.logits);
  if (settings.tokens > 0) generate(model, tokenizer, prompt, settings);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Settings s;
  return run_example(argc, argv, "Fine-tunes GPT-2 on a text file, and continues a prompt.",
                     {{"--model", &s.model, "A name on Hugging Face, or a directory"},
                      {"--device", &s.device},
                      {"--prompt", &s.prompt},
                      {"--tokens", &s.tokens, "The number of tokens to generate"},
                      {"--temperature", &s.temperature, "0 selects greedy decoding"},
                      {"--logits", &s.logits, "A file for the prompt's logits"},
                      {"--text", &s.text, "A file to fine-tune on first"},
                      {"--steps", &s.steps},
                      {"--batch-size", &s.batch_size},
                      {"--length", &s.length, "Tokens in each row of a batch"},
                      {"--lr", &s.lr},
                      {"--bfloat16", &s.bfloat16, "Fine-tunes under autocast"},
                      {"--save", &s.save, "A directory for the model, which PyTorch loads too"},
                      {"--seed", &s.seed}},
                     [&] { return run(s); });
}
