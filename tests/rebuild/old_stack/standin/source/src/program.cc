#include <stdio.h>

#ifdef BOOST_FALLTHROUGH
#error "rules_boost was not patched"
#endif

extern "C" long jump_fcontext(long);

int main() {
  int unused;  // a warning, which the tree's -Werror makes fatal
  printf("%ld\n", jump_fcontext(41));
}
