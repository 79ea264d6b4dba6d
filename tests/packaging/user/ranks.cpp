#include <rote/distributed.h>

int main() { return rote::distributed::world_size() == 1 ? 0 : 1; }
