// A minimal program, for measuring compile time and startup time.
#ifdef LIBTORCH
#include <torch/torch.h>
namespace tx = torch;
#else
#include <rote/rote.h>
namespace tx = rote;
#endif

int main() { std::cout << tx::ones({2, 2}) + 1 << '\n'; }
