#ifdef STANDIN_BROKEN
#error "an ordinary compile error"
#endif

// Makes the compiler hold about 500 MB: the preprocessor keeps every token that these expand to.
#ifdef STANDIN_HUNGRY
#define X2(tokens) tokens tokens
#define X16(tokens) X2(X2(X2(X2(tokens))))
#define X1M(tokens) X16(X16(X16(X16(X16(tokens)))))
X1M(;;;;;)
#endif
