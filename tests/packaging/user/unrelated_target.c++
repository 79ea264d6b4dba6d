// A target that does not use Rote keeps its project's standard and options.
static_assert(__cplusplus == 201402L, "Rote changed the standard of another target");
#if defined(NDEBUG) || defined(__NO_MATH_ERRNO__) || defined(__OPTIMIZE__)
#error "Rote changed the options of another target"
#endif

int main() {}
