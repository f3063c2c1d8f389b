#include "src/ballast.cc"
